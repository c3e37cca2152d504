/* The causes that lie in the load on an upstream, from all workflows: gateway_queue
 * and noisy_tenant. A queue is often a symptom, so this also ranks what lies behind it first. */
#include <math.h>

#include "features/diagnose/why_study.h"

enum { OTHERS_MIN = 10 };
#define MORE_CALLS 0.25
#define MORE_WORK 0.15

struct load {
    double seconds[SIDE_COUNT], calls[SIDE_COUNT], tokens[SIDE_COUNT];
    uint16_t tenant, tier; /* whose tokens a second rose most */
    double tenant_calls[SIDE_COUNT], tenant_tokens[SIDE_COUNT];
    size_t others, tenants;         /* calls of other tenants; tenants at the suspect time */
    double open_ms, tenant_open_ms; /* the suspect time's calls, each for as long as it took */
};

/* Whether any workflow's call came at a usual or a suspect time. */
static int side_at(const struct study *study, const struct why_call *call) {
    /* The first suspect calls met a queue that earlier arrivals had built. */
    double from_us = (double)study->period.from_us - 1000 * study->sides[SUSPECT].total_ms;
    bool in_window = call->at_us >= study->query->period.from_us;
    if (in_window && (double)call->at_us >= from_us && call->at_us < study->period.to_us)
        return SUSPECT;
    return study->comparison >= WHY_SLOW_CALLS || in_window == (study->comparison == WHY_CHANGE)
               ? USUAL
               : NONE;
}

static double work_of(const struct why_call *call, double usual_input) {
    double input = isnan(call->measures[M_INPUT]) ? usual_input : call->measures[M_INPUT];
    return call->weight * (input + 2 * fmax(call->measures[M_OUTPUT], 0));
}

/* Leaves each tenant's tokens on each side in the cohort's sums. */
static void add_up_load(const struct study *study, struct load *load) {
    const struct why_calls *all = &study->sample->calls;
    double usual_input = fmax(cohort_mean(&study->cohort, M_INPUT, SUSPECT), 1);
    /* Idle time is left out, or quiet nights would make every day look busy. */
    int64_t idle_us = MAX(2 * study->sample->slice_us, US_PER_MINUTE), previous_us = 0;
    int previous_side = NONE;
    memset(study->cohort.sums, 0, 2 * study->sample->name_count * sizeof(double));
    for (const struct why_call *call = all->items; call < all->items + all->count; call++) {
        int side = side_at(study, call);
        if (!study_shares_upstream(study, call))
            continue;
        if (previous_side != NONE && call->at_us - previous_us < idle_us)
            load->seconds[previous_side] += (double)(call->at_us - previous_us) / 1e6;
        previous_side = side;
        previous_us = call->at_us;
        if (side == NONE)
            continue;
        load->calls[side] += call->weight;
        load->tokens[side] += work_of(call, usual_input);
        study->cohort.sums[2 * call->labels[L_TENANT] + side] += work_of(call, usual_input);
        load->tenant_calls[side] += call->labels[L_TENANT] == load->tenant ? call->weight : 0;
        load->tier = call->labels[L_TENANT] == load->tenant ? call->labels[L_TIER] : load->tier;
        load->others += call->labels[L_TENANT] != load->tenant;
        double open_ms = side == SUSPECT ? call->weight * call->measures[M_TOTAL] : 0;
        load->open_ms += open_ms;
        load->tenant_open_ms += call->labels[L_TENANT] == load->tenant ? open_ms : 0;
    }
}

static double per_second(const struct load *load, const double amounts[SIDE_COUNT], int side) {
    return load->seconds[side] > 0 ? amounts[side] / load->seconds[side] : 0;
}

static double rise_of(const struct load *load, const double amounts[SIDE_COUNT]) {
    return per_second(load, amounts, SUSPECT) - per_second(load, amounts, USUAL);
}

static struct load load_of(const struct study *study, uint16_t tenant) {
    struct load load = {.tenant = tenant};
    add_up_load(study, &load);
    memcpy(load.tenant_tokens, &study->cohort.sums[(size_t)2 * tenant], sizeof load.tenant_tokens);
    for (size_t name = 1; name < study->sample->name_count; name++)
        load.tenants += study->cohort.sums[2 * name + SUSPECT] > 0;
    return load;
}

/* With the tenant whose tokens a second rose most. */
static struct load measure_load(const struct study *study) {
    struct load all = load_of(study, 0);
    uint16_t tenant = 0;
    double most = 0;
    for (size_t name = 1; name < study->sample->name_count; name++) {
        if (rise_of(&all, &study->cohort.sums[2 * name]) > most) {
            most = rise_of(&all, &study->cohort.sums[2 * name]);
            tenant = (uint16_t)name;
        }
    }
    return load_of(study, tenant);
}

bool study_has_more_work(const struct study *study) {
    struct load load = load_of(study, 0);
    double by_chance = 3 * sqrt(1 / load.calls[SUSPECT] + 1 / load.calls[USUAL]);
    return rise_of(&load, load.tokens) >=
           fmax(MORE_WORK, by_chance) * per_second(&load, load.tokens, USUAL);
}

static void find_gateway_queue(struct study *study) {
    struct shift queue = study_waste(study, PART_QUEUE), refused = study_waste(study, M_REFUSED);
    struct effect effect = {shift_excess(queue), .is_early = true,
                            .failures = shift_excess(refused)};
    struct why_finding *f =
        study_find(study, CAUSE_GATEWAY_QUEUE, effect, PART_QUEUE, queue.before);
    if (!f)
        return;
    f->evidence = study_say(
        study, "Calls wait %s in pacer's queue%s. They find %s ahead of them, and %s in flight.%s",
        MS(queue.after), study_against(study, MS(queue.before)),
        RATE(fmax(cohort_mean(&study->cohort, M_QUEUE_DEPTH, SUSPECT), 0)),
        RATE(fmax(cohort_mean(&study->cohort, M_IN_FLIGHT, SUSPECT), 0)),
        refused.rose ? study_say(study, " %s never leave the queue.", SHARE(refused.after)) : "");
    f->check = "Look at how many calls the upstream can take at once and in a minute.";
}

/* The amount rose, and most of the rise is that of one tenant, who grew far more than the others.
 */
static bool leads_rise(const struct load *load, const double all[SIDE_COUNT],
                       const double own[SIDE_COUNT]) {
    double after = own[SUSPECT] / all[SUSPECT], before = own[USUAL] / all[USUAL];
    return load->calls[USUAL] >= WHY_CALLS_MIN &&
           (3 * after >= 1 || load->tenant_open_ms >= 0.6 * load->open_ms) &&
           rise_of(load, all) >= MORE_WORK * per_second(load, all, USUAL) &&
           rise_of(load, own) >= 0.6 * rise_of(load, all) &&
           after * (1 - before) >= 2 * before * (1 - after);
}

/* This shows even while everyone's calls get larger. */
static bool tenant_calls_more(const struct load *load) {
    const double *calls = load->tenant_calls, *seconds = load->seconds;
    double by_chance =
        3 * hypot(sqrt(calls[SUSPECT]) / seconds[SUSPECT], sqrt(calls[USUAL]) / seconds[USUAL]);
    return rise_of(load, calls) > by_chance && leads_rise(load, load->calls, calls);
}

/* With no quiet time to go by: one of several tenants has most of the open calls. A fair queue
 * gives any overload to the largest tenant, so this tells nothing while the backlog grows, or if
 * that tenant sends little more than the others. */
static bool has_taken_over(const struct study *study, const struct load *load) {
    bool had_quiet_time = study->comparison <= WHY_CHANGE &&
                          study->sides[USUAL].calls >= study->sides[SUSPECT].calls / 2 &&
                          study->sides[USUAL].part_ms[PART_QUEUE] < study->scale_ms / 10;
    double equal_share = load->tokens[SUSPECT] / (double)load->tenants;
    return !had_quiet_time && study->findings[CAUSE_OVER_CAPACITY].score == 0 &&
           load->tenants >= 3 && load->tenant_open_ms >= 0.65 * load->open_ms &&
           load->tenant_tokens[SUSPECT] >= 1.6 * equal_share;
}

static void find_noisy_tenant(struct study *study, struct load load,
                              const struct why_finding *symptom) {
    bool surged = leads_rise(&load, load.tokens, load.tenant_tokens) || tenant_calls_more(&load);
    if (!surged)
        load = load_of(study, cohort_leader(&study->cohort, L_TENANT, M_TOTAL, 0).name);
    if (!load.tenant || load.others < OTHERS_MIN || !(surged || has_taken_over(study, &load)))
        return;
    struct why_finding *f = study_find_behind(study, CAUSE_NOISY_TENANT, symptom);
    f->tenant = study_name(study, load.tenant);
    f->tier = study_name(study, load.tier);
    f->evidence = study_say(
        study, "Tenant %s has %s of the open calls at %s, and sends %s of its tokens.%s", f->tenant,
        SHARE(load.tenant_open_ms / load.open_ms), f->upstream ? f->upstream : "the upstream",
        SHARE(load.tenant_tokens[SUSPECT] / load.tokens[SUSPECT]),
        surged ? study_say(study, " It went from %s to %s calls a second.",
                           RATE(per_second(&load, load.tenant_calls, USUAL)),
                           RATE(per_second(&load, load.tenant_calls, SUSPECT)))
               : "");
    f->affected = study_say(study, "That tenant, and %s others who share the upstream.",
                            NUMBER((double)load.tenants - 1));
    f->check = "Ask that tenant what it runs. Bulk work can be submitted as jobs.";
}

static struct why_finding *top_ranked(struct study *study, const enum why_cause *causes,
                                      size_t count) {
    struct why_finding *best = NULL;
    for (size_t i = 0; i < count; i++)
        if (study->findings[causes[i]].score > (best ? best->score : 0))
            best = &study->findings[causes[i]];
    return best;
}

static bool is_background(const struct study *study) {
    size_t count = 0;
    for (size_t i = 0; i < study->cohort.count; i++)
        count += study->cohort.calls[i]->background;
    return 2 * count > study->cohort.count;
}

/* On a shared engine, more tokens to compute slow every stream and fill its queue, which is far
 * more than the time that they take in their own call. */
static void rank_added_work_first(struct study *study, const struct why_finding *crowding,
                                  double more_calls) {
    struct why_finding *most = study->findings;
    for (struct why_finding *f = study->findings; f < study->findings + CAUSE_COUNT; f++)
        most = f->work > most->work ? f : most;
    if (most->work >= fmax(0.5, 2 * more_calls))
        most->score = fmax(most->score, 1.1 * crowding->score);
}

void why_find_load(struct study *study) {
    static const enum why_cause crowding[] = {CAUSE_GATEWAY_QUEUE, CAUSE_ENGINE_QUEUE,
                                              CAUSE_OVER_CAPACITY, CAUSE_KV_PRESSURE,
                                              CAUSE_SLOW_DECODE};
    enum { QUEUES = 2, WAITS = 3 }; /* how many of those are */
    static const enum why_cause slowing[] = {
        CAUSE_CONTEXT_BLOAT, CAUSE_PROVIDER_SLOW, CAUSE_SLOW_DECODE,     CAUSE_LONG_OUTPUTS,
        CAUSE_STALLS,        CAUSE_RETRY_LOOP,    CAUSE_UNSTABLE_PREFIX, CAUSE_CACHE_DROP};
    /* Background work is meant to wait, as long as it keeps to its budget. */
    if (!is_background(study) || cohort_mean(&study->cohort, M_MISSED, SUSPECT) >= 0.05)
        find_gateway_queue(study);
    if (!top_ranked(study, crowding, COUNT(crowding)))
        return;
    struct load load = measure_load(study);
    double more_calls = rise_of(&load, load.calls) / per_second(&load, load.calls, USUAL);
    bool is_busier = !(more_calls < MORE_CALLS);
    struct why_finding *queue = top_ranked(study, crowding, QUEUES);
    struct why_finding *root = top_ranked(study, slowing, COUNT(slowing));
    /* Others' traffic can starve an engine that would do for these calls. */
    bool is_own_load =
        !study_has_other_clients(study) || (is_busier && load.calls[USUAL] >= WHY_CALLS_MIN);
    if (queue && is_own_load)
        why_find_over_capacity(study, queue);
    if (is_own_load && (is_busier || !root || tenant_calls_more(&load)))
        find_noisy_tenant(study, load, top_ranked(study, crowding, COUNT(crowding)));
    if (study->comparison > WHY_CHANGE)
        return;
    /* No more calls than usual, but each takes longer: that is what fills the queue. */
    if (!is_busier && queue && root && root->added_ms >= study->scale_ms / 4)
        root->score += top_ranked(study, crowding, WAITS)->score;
    rank_added_work_first(study, top_ranked(study, crowding, COUNT(crowding)), more_calls);
}
