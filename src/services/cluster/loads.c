#include "services/cluster/loads.h"

#include "lib/base/varint.h"

#define TOLD_LIMIT (4 * MIB)

/* A scheduler, under a name that is the same on all nodes. */
struct shared_scheduler {
    struct admission *admission;
    uint64_t name;
    size_t replica_count;
};

void loads_init(struct loads *loads, uint64_t node) {
    loads->node = node;
    loads->told = loads->entry = buf_with_limit(TOLD_LIMIT);
}

void loads_free(struct loads *loads) {
    buf_free(&loads->told);
    buf_free(&loads->entry);
}

static size_t scheduler_count(const struct config *config) {
    return config->upstream_count + config->model_count + (config->unlisted_model != NULL);
}

/* The upstreams' schedulers, then those that models have of their own; else no admission. */
static struct shared_scheduler scheduler_at(const struct state *state, size_t index) {
    const struct config *config = state->config;
    if (index < config->upstream_count) {
        const struct upstream *upstream = &config->upstreams[index];
        return (struct shared_scheduler){state->upstreams[index]->admission,
                                         span_hash(span_of(upstream->name)),
                                         upstream->replica_count};
    }
    index -= config->upstream_count;
    const struct model *model =
        index < config->model_count ? &config->models[index] : config->unlisted_model;
    struct admission *admission = state->admissions[model->index];
    if (admission == state->upstreams[model->upstream->index]->admission)
        return (struct shared_scheduler){0};
    return (struct shared_scheduler){admission, ~span_hash(span_of(model->name)),
                                     model->upstream->replica_count};
}

void loads_partition(const struct state *state, int64_t nodes, bool only_new) {
    for (size_t i = 0; i < scheduler_count(state->config); i++) {
        struct shared_scheduler shared = scheduler_at(state, i);
        if (shared.admission)
            admission_partition(shared.admission, nodes, only_new);
    }
}

struct span loads_tell(struct loads *loads, const struct state *state, int64_t now, bool *is_busy) {
    buf_clear(&loads->told);
    *is_busy = false;
    for (size_t i = 0; i < scheduler_count(state->config); i++) {
        struct shared_scheduler shared = scheduler_at(state, i);
        bool matters = shared.admission && admission_report(shared.admission, loads->reports, now);
        *is_busy |= matters;
        if (i < state->config->upstream_count)
            loads->reports->demand.in_flight = state->upstreams[i]->in_flight;
        else if (!matters)
            continue;
        buf_clear(&loads->entry);
        scheduler_report_encode(loads->reports, shared.replica_count, &loads->entry);
        varint_add(&loads->told, shared.name);
        varint_add(&loads->told, loads->entry.len);
        buf_add(&loads->told, buf_span(&loads->entry));
    }
    return buf_span(&loads->told);
}

/* Nodes list their schedulers in the same order, so the search goes on from the last one found. */
static bool find_entry(struct span *from, uint64_t wanted, struct span *entry) {
    uint64_t name, len;
    for (struct span rest = *from;
         varint_take(&rest, &name) && varint_take(&rest, &len) && len <= rest.len;) {
        *entry = span_head(rest, len);
        rest = span_after(rest, len);
        if (name == wanted) {
            *from = rest;
            return true;
        }
    }
    return false;
}

static bool find_report(struct node_loads *rest, struct span all,
                        const struct shared_scheduler *shared, struct scheduler_report *report) {
    struct span entry;
    report->node = rest->node;
    return (find_entry(&rest->loads, shared->name, &entry) ||
            find_entry(&all, shared->name, &entry)) &&
           scheduler_report_decode(entry, shared->replica_count, report);
}

bool loads_hear(struct loads *loads, const struct state *state, const struct node_loads *others,
                size_t count, int64_t now) {
    struct node_loads own = {loads->node, buf_span(&loads->told)}, rests[NODES_MAX];
    bool wants_more = false;
    memcpy(rests, others, count * sizeof *others);
    for (size_t i = 0; i < scheduler_count(state->config); i++) {
        struct shared_scheduler shared = scheduler_at(state, i);
        if (!shared.admission || !find_report(&own, SPAN(""), &shared, loads->reports))
            continue;
        size_t found = 1;
        for (size_t other = 0; other < count; other++)
            found +=
                find_report(&rests[other], others[other].loads, &shared, &loads->reports[found]);
        wants_more |= admission_hear(shared.admission, loads->reports, found, now);
    }
    return wants_more;
}
