/* traffic.h: made-up traces of one upstream, and what pacer why says of them. */
#pragma once
#include "core/api/prompt_marks.h"
#include "features/diagnose/why.h"
#include "stored.h"

enum { SLOTS_MAX = 64, OPEN_MAX = 512, MARKS = 24 };

/* One call as it would go by itself. */
struct plan {
    double start_ms, tpot_ms, input, output;
    double stall_ms;
    double cached;    /* tokens, if the upstream tells */
    int shared_marks; /* of its prompt's 24, if it has any: those that all such prompts begin with
                       */
    const char *workflow, *tenant, *model, *rule, *run; /* the last three may be NULL */
    int replica;
    bool background, is_whole, is_hit, is_refused, has_failed_over, has_marks;
    int failures; /* attempts that fail first, of two at most */
};

/* Calls come at random, and wait their turn for one of `slots`. */
struct traffic {
    struct store *store;
    struct random random;
    size_t slots;
    int64_t max_ttft_ms; /* or 0 */
    bool queues_unseen;  /* inside the upstream, which gives no metrics */
    int64_t ends_us[OPEN_MAX];
    int64_t free_us[SLOTS_MAX], now_us, added;
    void (*change)(struct traffic *traffic, struct plan *plan); /* or NULL */
};

static inline double around(struct random *random, double median, double spread) {
    double radius = sqrt(-2 * log(1 - random_unit(random)));
    return median * exp(spread * radius * cos(2 * M_PI * random_unit(random)));
}

static inline int64_t take_slot(struct traffic *t, int64_t length_us) {
    size_t best = 0;
    for (size_t i = 1; i < t->slots; i++)
        best = t->free_us[i] < t->free_us[best] ? i : best;
    int64_t from_us = MAX(t->free_us[best], t->now_us);
    t->free_us[best] = from_us + length_us;
    return from_us - t->now_us;
}

/* Returns how many earlier calls are still open. */
static inline int64_t open_call(struct traffic *t, int64_t length_us) {
    int64_t open = 0;
    for (size_t i = 0; i < OPEN_MAX; i++)
        open += t->ends_us[i] > t->now_us;
    t->ends_us[t->added % OPEN_MAX] = t->now_us + length_us;
    return open;
}

static inline void mark_prompt(struct traffic *t, int shared, struct trace *trace) {
    static uint16_t marks[MARKS];
    trace->prompt_marks = (struct span){(const char *)marks, sizeof marks};
    trace->prompt_bytes = 0;
    for (int i = 0; i < MARKS; i++) {
        marks[i] = (uint16_t)(i < shared ? 7 : random_next(&t->random));
        trace->prompt_bytes = prompt_mark_after(trace->prompt_bytes);
    }
}

static inline void list_attempts(const struct plan *plan, struct trace *trace) {
    enum { FAILURE_US = 5000, BACKOFF_US = 150000 };
    static struct trace_attempt attempts[2];
    int64_t at_us = trace->stage_us[STAGE_QUEUE];
    for (int i = 0; i < MIN(plan->failures + 1, 2); i++) {
        bool fails = i < plan->failures;
        attempts[i] = trace->attempts[0];
        attempts[i].model = trace->model;
        attempts[i].reason = span_of(i ? "retry" : "first");
        attempts[i].outcome = span_of(fails ? "server_error" : "ok");
        attempts[i].http_status = fails ? 503 : 200;
        attempts[i].replica = plan->replica;
        attempts[i].start_us = at_us + i * BACKOFF_US;
        attempts[i].duration_us = fails ? FAILURE_US : trace->stage_us[STAGE_MODEL];
        attempts[i].first_token_us = fails ? NONE : trace->model_ttft_us;
        trace->attempt_count = (size_t)i + 1;
    }
    trace->attempts = attempts;
    trace->stage_us[STAGE_RETRY] = plan->failures ? BACKOFF_US : 0;
    trace->total_us += trace->stage_us[STAGE_RETRY];
    trace->ttft_us += trace->stage_us[STAGE_RETRY];
    if (plan->failures < 2)
        return;
    trace->status = CALL_ERROR;
    trace->total_us += FAILURE_US - trace->stage_us[STAGE_MODEL];
    trace->stage_us[STAGE_MODEL] = FAILURE_US;
    trace->ttft_us = trace->model_ttft_us = trace->generation_us = trace->tpot_ns = NONE;
    trace->usage.output = trace->chunks = NONE;
}

static inline void add_call(struct traffic *t) {
    static const char *const tenants[] = {"ash", "bay", "cove", "dale"};
    struct plan plan = {around(&t->random, 400, 0.5),
                        around(&t->random, 20, 0.15),
                        around(&t->random, 1000, 0.7),
                        around(&t->random, 60, 0.7) + 2,
                        .workflow = "answer",
                        .replica = 1,
                        .cached = NONE};
    plan.tenant = tenants[random_below(&t->random, COUNT(tenants))];
    if (t->change)
        t->change(t, &plan);
    struct trace trace = call_at(t->now_us);
    trace.workflow = span_of(plan.workflow);
    trace.tenant = span_of(plan.tenant);
    trace.model = plan.model ? span_of(plan.model) : trace.model;
    trace.rules = span_of(plan.rule);
    trace.run = span_of(plan.run);
    trace.tier = SPAN("default");
    trace.upstream = SPAN("gpus");
    trace.replica = plan.replica;
    trace.background = plan.background;
    trace.stream = trace.upstream_stream = true;
    trace.usage.input = (int64_t)plan.input;
    trace.usage.output = trace.chunks = (int64_t)plan.output;
    trace.model_ttft_us = (int64_t)(1000 * plan.start_ms);
    trace.icl_max_us = (int64_t)(1000 * (plan.tpot_ms + plan.stall_ms));
    trace.generation_us = (int64_t)(1000 * (plan.tpot_ms * floor(plan.output - 1) + plan.stall_ms));
    trace.tpot_ns = 1000 * trace.generation_us / (trace.chunks - 1);
    trace.stage_us[STAGE_CONNECT] = 0;
    trace.stage_us[STAGE_MODEL] = trace.model_ttft_us + trace.generation_us;
    trace.stage_us[STAGE_QUEUE] = take_slot(t, trace.stage_us[STAGE_MODEL]);
    trace.ttft_us = trace.stage_us[STAGE_QUEUE] + trace.model_ttft_us;
    trace.total_us = trace.stage_us[STAGE_QUEUE] + trace.stage_us[STAGE_MODEL];
    trace.usage.cached = (int64_t)plan.cached;
    trace.degraded = plan.has_failed_over ? DEGRADED_BIT(DEGRADED_FAILOVER) : 0;
    if (plan.has_marks)
        mark_prompt(t, plan.shared_marks, &trace);
    int64_t open = open_call(t, trace.total_us);
    trace.in_flight = t->queues_unseen ? open : MIN(open, (int64_t)t->slots);
    if (t->queues_unseen) {
        trace.model_ttft_us = trace.ttft_us;
        trace.stage_us[STAGE_MODEL] = trace.total_us;
        trace.stage_us[STAGE_QUEUE] = 0;
    }
    trace.estimated_input_tokens = trace.usage.input;
    list_attempts(&plan, &trace);
    trace.within_budget =
        trace.status == CALL_OK && !(t->max_ttft_ms && trace.ttft_us > 1000 * t->max_ttft_ms);
    if (plan.is_whole) {
        trace.stream = trace.upstream_stream = false;
        trace.model_ttft_us = trace.generation_us = trace.tpot_ns = trace.ttft_us = NONE;
    }
    if (plan.is_refused) {
        trace.status = CALL_REJECTED;
        trace.excluded_from_slo = true;
        trace.error_code = SPAN("rate_limited");
    }
    if (plan.is_hit) {
        trace = call_at(t->now_us);
        trace.cache = CACHE_HIT;
        trace.attempt_count = 0;
        trace.total_us = trace.stage_us[STAGE_MODEL] = 100;
    }
    store_add(t->store, 0, &trace);
    t->added++;
}

static inline void flow(struct traffic *t, double seconds, double rate) {
    int64_t end_us = t->now_us + (int64_t)(seconds * 1e6);
    t->store = open_store(KEEP_ALL, 1);
    t->added = 0;
    while ((t->now_us += 1 - (int64_t)(1e6 * log(1 - random_unit(&t->random)) / rate)) < end_us)
        add_call(t);
    t->now_us = end_us;
    assert_int_equal(store_close(t->store).written, t->added);
}

static struct why why;

static inline void ask_about(const struct why_query *query) {
    struct database db = open_reader();
    why_free(&why);
    why_build(&why, &db, query);
    assert_false(db.failed);
    database_close(&db);
}

static inline void ask(int64_t from_us, int64_t to_us, int64_t baseline_us) {
    ask_about(
        &(struct why_query){{start_us + from_us, start_us + to_us}, .baseline_us = baseline_us});
}

static inline const struct why_finding *expect(enum why_cause cause,
                                               enum why_comparison comparison) {
    if (why.finding_count == 0 || why.findings[0].cause != cause)
        fail_msg("expected %s, but: %s", why_cause_names[cause], why.summary);
    assert_int_equal(why.findings[0].subject->comparison, comparison);
    return &why.findings[0];
}
