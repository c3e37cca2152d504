#include "features/whatif/history.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/trace/groups.h"
#include "services/auth/tenant_reader.h"
#include "services/store/engine_samples.h"
#include "services/store/traces.h"

enum { ELSEWHERE_CALLS = 100000, ENGINE_SAMPLES = 2000, KEY_SIZE = 3 * (IDENTIFIER_MAX + 1) };

struct learner {
    struct history *history;
    int64_t before_us; /* upstreams are learned from earlier calls only */
    int64_t left;      /* calls to read */
    int64_t edge_us;   /* the last that was read */
    bool wanted[SOURCES_MAX];
    bool may_fit[SITES_MAX];
};

static void *add_named(struct history *history, struct map *map, size_t size, struct span key) {
    struct map_node *node = arena_alloc(&history->memory, size); /* each kind starts with it */
    key = arena_copy(&history->memory, key);
    if (!node || !key.at) {
        database_fail(history->db, DATABASE_NO_MEMORY);
        return NULL;
    }
    map_add(map, node, key);
    return node;
}

struct feature *history_feature(const struct history *history, struct span workflow) {
    const struct map *all = &history->features_by_name;
    struct feature *feature = MAP_FIND(all, workflow, struct feature, node);
    return feature || !workflow.at || history->feature_count < FEATURES_MAX
               ? feature
               : history->features[FEATURES_MAX - 1];
}

static struct feature *open_feature(struct history *history, struct span workflow) {
    struct feature *feature = history_feature(history, workflow);
    if (feature || !workflow.at)
        return feature;
    workflow = history->feature_count == FEATURES_MAX - 1 ? SPAN(GROUP_OTHER) : workflow;
    if (!(feature = add_named(history, &history->features_by_name, sizeof *feature, workflow)))
        return NULL;
    history->features[feature->index = history->feature_count++] = feature;
    if (sample_init(&feature->actual, 1))
        return feature;
    database_fail(history->db, DATABASE_NO_MEMORY);
    return NULL;
}

static struct span caller_key(const struct feature *feature, struct span tenant,
                              char text[KEY_SIZE]) {
    tenant = span_head(tenant, IDENTIFIER_MAX);
    char *end = mempcpy(text, &feature->index, sizeof feature->index);
    return span_between(text, tenant.len ? mempcpy(end, tenant.at, tenant.len) : end);
}

static struct caller_record *find_caller(const struct history *history,
                                         const struct feature *feature, struct span tenant) {
    char text[KEY_SIZE];
    return MAP_FIND(&history->callers_by_key, caller_key(feature, tenant, text),
                    struct caller_record, node);
}

/* With no tenant, its record is of the whole workflow. */
static void learn_caller(struct history *history, struct feature *feature, struct span tenant,
                         const struct trace *trace) {
    struct caller_record *caller = find_caller(history, feature, tenant);
    size_t count = history->callers_by_key.count;
    char text[KEY_SIZE];
    if (!caller && count < CALLERS_MAX &&
        (caller = add_named(history, &history->callers_by_key, sizeof *caller,
                            caller_key(feature, tenant, text)))) {
        caller->index = count;
        caller->feature = tenant.len ? feature : NULL;
    }
    if (caller)
        caller_record_add(caller, history_time(history, request_id_unix_us(trace->id)),
                          history_time(history, aggregate_end_us(trace)));
}

static void conclude_callers(struct history *history) {
    MAP_EACH(node, &history->callers_by_key) {
        const struct caller_record *caller = MAP_ITEM(node, struct caller_record, node);
        if (caller->feature && caller_is_closed_loop(caller))
            caller->feature->has_tenants_loop = true;
    }
}

const struct caller_record *history_closed_loop(const struct history *history,
                                                const struct feature *feature, struct span tenant) {
    const struct caller_record *caller =
        find_caller(history, feature, feature->has_tenants_loop ? tenant : SPAN_NONE);
    return caller && caller_is_closed_loop(caller) ? caller : NULL;
}

static struct site *open_site(struct history *history, const struct upstream *upstream) {
    struct span name = span_of(upstream->name);
    struct site *site = MAP_FIND(&history->sites_by_name, name, struct site, node);
    if (site || history->site_count == SITES_MAX ||
        !(site = add_named(history, &history->sites_by_name, sizeof *site, name)))
        return site;
    site->is_engine = kind_traits[upstream->kind].is_engine;
    site->is_hosted = upstream->provider && !site->is_engine;
    site->slots = site->kv_tokens = NONE;
    return history->sites[site->index = history->site_count++] = site;
}

/* What its upstream calls the model that serves `name`. */
static struct span upstream_name_of(const struct config *config, const struct model *model,
                                    struct span name, char text[IDENTIFIER_MAX + 1]) {
    struct span pattern = span_of(model->upstream_name), part;
    if (history_is_listed(model) || !wildcard_is(pattern))
        return pattern.at ? pattern : name;
    if (!wildcard_fits(span_of(config->models[model->index].name), name, &part))
        part = name;
    struct span head = span_cut(&pattern, '*');
    snprintf(text, IDENTIFIER_MAX + 1, "%.*s%.*s%.*s", SPAN_ARG(head), SPAN_ARG(part),
             SPAN_ARG(pattern));
    return span_of(text);
}

/* A model stays the same under another name of pacer's, and at another address. */
static struct span key_of(const struct config *config, const struct model *model, struct span name,
                          char text[KEY_SIZE]) {
    char filled[IDENTIFIER_MAX + 1];
    const struct span parts[] = {span_of(model->upstream->name), span_of(model->upstream->provider),
                                 upstream_name_of(config, model, name, filled)};
    char *end = text;
    for (size_t i = 0; i < COUNT(parts); i++) {
        struct span part = span_head(parts[i], IDENTIFIER_MAX);
        end = part.len ? mempcpy(end, part.at, part.len) : end;
        *end++ = '\n';
    }
    return span_between(text, end);
}

struct source *history_source(const struct history *history, const struct config *config,
                              const struct model *model, struct span name) {
    char text[KEY_SIZE];
    return MAP_FIND(&history->sources_by_key, key_of(config, model, name, text), struct source,
                    node);
}

struct source *history_source_then(const struct history *history, const struct epoch *epoch,
                                   const struct model *model, struct span name) {
    if (!history_is_listed(model))
        return history_source(history, epoch->config, model, name);
    struct source **known = &epoch->sources[model->index];
    return *known ? *known : (*known = history_source(history, epoch->config, model, name));
}

static struct source *open_source(struct learner *learner, const struct epoch *epoch,
                                  const struct model *model, struct span name) {
    struct history *history = learner->history;
    struct source *source = history_source_then(history, epoch, model, name);
    char text[KEY_SIZE];
    struct site *site = source ? NULL : open_site(history, model->upstream);
    if (!site || history->source_count == SOURCES_MAX ||
        !(source = add_named(history, &history->sources_by_key, sizeof *source,
                             key_of(epoch->config, model, name, text))))
        return source;
    source->site = site;
    learner->wanted[source->index = history->source_count++] = true;
    return history->sources[source->index] = source;
}

/* `feature` is NULL for a workflow that has no call in the period. */
static void learn_attempts(struct learner *learner, const struct epoch *epoch,
                           const struct trace *trace, struct feature *feature) {
    struct history *history = learner->history;
    for (size_t i = 0; i < trace->attempt_count; i++) {
        struct span name = trace->attempts[i].model;
        const struct model *model = history_model(epoch->config, name);
        struct observation seen;
        if (!model || !observation_of(trace, i, history_start_time(history, trace), &seen) ||
            !(seen.source = open_source(learner, epoch, model, name)) ||
            !learner->wanted[seen.source->index])
            continue;
        if (feature && seen.is_complete && seen.output != NONE && !trace->rules.len &&
            !trace->replayed)
            lengths_add_author(&feature->lengths, trace, seen.source);
        struct site *site = seen.source->site;
        source_note_limits(seen.source, &seen, trace->attempts[i].rate_limits);
        if (!source_add(seen.source, &seen) ||
            (learner->may_fit[site->index] && !site_add(site, &seen)))
            database_fail(history->db, DATABASE_NO_MEMORY);
    }
}

static bool learn_call(void *context, const struct record *record) {
    struct learner *learner = context;
    struct history *history = learner->history;
    const struct trace *trace = &record->trace;
    int64_t at_us = request_id_unix_us(trace->id);
    struct feature *feature = open_feature(history, trace->workflow);
    if (!feature)
        return true;
    history->calls++;
    learner->edge_us = at_us;
    sample_add(&feature->actual, 0, trace);
    lengths_add(&feature->lengths, trace);
    learn_caller(history, feature, SPAN_NONE, trace);
    if (trace->tenant.len)
        learn_caller(history, feature, trace->tenant, trace);
    feature->met_run_limit |= trace->run_limit.at != NULL;
    feature->lacks_run |= !trace->run.at && trace->attempt_count;
    feature->was_packed |= trace->trimmed_tokens > 0;
    struct epoch *epoch = history_epoch(history, at_us);
    if (epoch)
        epoch->has_calls = true;
    if (epoch && at_us < learner->before_us)
        learn_attempts(learner, epoch, trace, feature);
    return !history_is_cancelled(history);
}

static void note_engine(void *context, const struct engine_sample *sample) {
    struct history *history = context;
    struct site *site = MAP_FIND(&history->sites_by_name, sample->upstream, struct site, node);
    if (!site)
        return;
    if (sample->figures[ENGINE_SLOTS] >= 1)
        site->slots = (int64_t)sample->figures[ENGINE_SLOTS];
    if (sample->figures[ENGINE_KV_TOKENS] >= 1)
        site->kv_tokens = (int64_t)sample->figures[ENGINE_KV_TOKENS];
    site->tells_load |= sample->figures[ENGINE_RUNNING] >= 0;
    site->tells_kv_use |= sample->figures[ENGINE_KV_USE] >= 0;
}

static void conclude_upstreams(const struct learner *learner, int64_t known_until) {
    struct history *history = learner->history;
    for (size_t i = 0; i < history->source_count; i++)
        if (learner->wanted[i])
            source_conclude(history->sources[i]);
    for (size_t i = 0; i < history->feature_count; i++)
        for (size_t j = 0; j < history->feature_count; j++)
            lengths_borrow(&history->features[i]->lengths, &history->features[j]->lengths);
    struct period period = {history->period.from_us - US_PER_MINUTE, history->period.to_us};
    engine_samples_scan(history->db, period, ENGINE_SAMPLES, note_engine, history);
    for (size_t i = 0; i < history->site_count && !history_is_cancelled(history); i++)
        if (learner->may_fit[i])
            site_conclude(history->sites[i], known_until);
}

static bool learn_open_call(void *context, const struct record *record) {
    struct learner *learner = context;
    const struct trace *trace = &record->trace;
    int64_t at_us = request_id_unix_us(trace->id);
    struct feature *feature = open_feature(learner->history, trace->workflow);
    if (feature)
        lengths_add(&feature->lengths, trace);
    if (at_us < learner->before_us)
        learn_attempts(learner, history_epoch(learner->history, at_us), trace, feature);
    return true;
}

void history_learn(struct history *history, struct database *db, const struct whatif_query *query) {
    *history =
        (struct history){db, query->cancel, query->period, .memory = arena_with_limit(64 * MIB)};
    if (!(history->tenants = tenants_read(db)))
        return;
    history_find_period(history, query);
    struct learner learner = {history, .before_us = query->learn_before_us ? query->learn_before_us
                                                                           : END_OF_TIME_US};
    memset(learner.may_fit, true, sizeof learner.may_fit);
    traces_fetch(db, history->backlog, history->backlog_count, learn_open_call, &learner);
    traces_scan(db, history->period, OLDEST_FIRST, learn_call, &learner);
    history->period.to_us = learner.edge_us + 1;
    conclude_callers(history);
    history->has_looked_elsewhere = query->learn_before_us != 0;
    for (size_t i = 0; i < history->feature_count; i++) {
        sample_conclude(&history->features[i]->actual);
        lengths_conclude(&history->features[i]->lengths);
    }
    conclude_upstreams(&learner, learner.before_us < history->period.to_us
                                     ? history_time(history, learner.before_us)
                                     : NEVER);
}

/* A later configuration may be the first to name the model, so each trace goes by its own. */
static bool learn_elsewhere(void *context, const struct record *record) {
    struct learner *learner = context;
    struct history *history = learner->history;
    struct epoch *epoch = history_epoch(history, request_id_unix_us(record->trace.id));
    if (epoch)
        learn_attempts(learner, epoch, &record->trace,
                       history_feature(history, record->trace.workflow));
    return epoch && --learner->left > 0 && !history_is_cancelled(history);
}

static int64_t attempts_seen(const struct history *history) {
    int64_t count = 0;
    for (size_t i = 0; i < history->source_count; i++)
        count += history->sources[i]->seen;
    return count;
}

bool history_look_elsewhere(struct history *history) {
    if (history->has_looked_elsewhere)
        return false;
    int64_t seen = attempts_seen(history);
    history->has_looked_elsewhere = true;
    struct learner learner = {history, .left = ELSEWHERE_CALLS};
    for (size_t i = 0; i < history->source_count; i++)
        learner.wanted[i] = history->sources[i]->seen < SOURCE_ENOUGH;
    for (size_t i = history->site_count; i < SITES_MAX; i++)
        learner.may_fit[i] = true;
    traces_scan(history->db, (struct period){history->period.to_us, END_OF_TIME_US}, NEWEST_FIRST,
                learn_elsewhere, &learner);
    learner.left = ELSEWHERE_CALLS;
    traces_scan(history->db, (struct period){0, history->period.from_us}, NEWEST_FIRST,
                learn_elsewhere, &learner);
    conclude_upstreams(&learner, NEVER);
    for (size_t i = 0; i < history->source_count; i++)
        history->sources[i]->varies &= !learner.wanted[i];
    return attempts_seen(history) > seen;
}

void history_close(struct history *history) {
    for (size_t i = 0; i < history->epoch_count; i++) {
        json_decref(history->epochs[i].outline);
        config_release(history->epochs[i].config);
        free(history->epochs[i].sources);
    }
    for (size_t i = 0; i < history->feature_count; i++)
        sample_free(&history->features[i]->actual);
    for (size_t i = 0; i < history->source_count; i++)
        free(history->sources[i]->sample);
    for (size_t i = 0; i < history->site_count; i++)
        site_free(history->sites[i]);
    map_free(&history->callers_by_key);
    map_free(&history->features_by_name);
    map_free(&history->sources_by_key);
    map_free(&history->sites_by_name);
    free(history->backlog);
    key_index_free(history->tenants);
    arena_free(&history->memory);
}
