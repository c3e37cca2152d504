/* Dispatch in virtual time: each case is a list of events, and the actions that they must bring. */
#include <stdio.h>

#include "configs.h"
#include "core/policy/routing/dispatch.h"

#define START (100 * NS_PER_S)
#define MS(count) ((int64_t)(count)*NS_PER_MS)

/* What the fleet says of one model. */
struct model_state {
    uint64_t down;
    int64_t wait_ms; /* 0 if unknown */
    int64_t in_flight[2];
    bool is_full, queue_is_full, is_ineligible, is_too_expensive, may_be_probed, is_warm_at_second;
};

/* Attempts are numbered from 1, as they are sent. */
struct happening {
    int ms, attempt;
    struct dispatch_event event;
    int frees;     /* a model, counted from 1, that has room from now on */
    uint64_t down; /* and its replicas that are down */
    int disables;  /* a model that is ineligible from now on */
};
#define READY(ms, attempt)                                                                         \
    {                                                                                              \
        ms, attempt, .event = { EVENT_READY, .has_content = true }                                 \
    }
#define PASSES(ms, attempt)                                                                        \
    {                                                                                              \
        ms, attempt, .event = { EVENT_READY, .passed_accept = true }                               \
    }
#define FAILS(ms, attempt, ...)                                                                    \
    {                                                                                              \
        ms, attempt, .event = { EVENT_FAILED, .failure = {__VA_ARGS__} }                           \
    }
#define BREAKS(ms, attempt, ...) FAILS(ms, attempt, .outcome = OUTCOME_BROKEN, __VA_ARGS__)
#define REFUSES(ms, attempt, ...) FAILS(ms, attempt, OUTCOME_REFUSED, .class = __VA_ARGS__)
#define FORECAST(ms, wait_ms)                                                                      \
    {                                                                                              \
        ms, .event = { EVENT_FORECAST, .forecast = {1, MS(wait_ms), 0} }                           \
    }
#define GRANTED(ms, to)                                                                            \
    {                                                                                              \
        ms, .event = { EVENT_GRANTED, .replica = (to) }                                            \
    }

struct scenario {
    const char *name, *workflow;
    struct happening happenings[6];
    const char *actions;
    struct model_state models[3]; /* a, b, and r which has two replicas */
    bool has_no_retry_budget, is_pinned, high_risk;
};

#define NO_HEDGE ", backup_after_ms: off"
#define A_B "models: [a, b], max_total_ms: 10000"

static const struct scenario retries[] = {
    {"a healthy call", A_B, {READY(50, 1)}, .actions = "0 first a; 50 commit 1"},
    {"backs off, and then asks again",
     A_B NO_HEDGE,
     {REFUSES(10, 1, ERROR_TRANSIENT), READY(300, 2)},
     .actions = "0 first a; 1xx retry a; 300 commit 2"},
    {"waits as long as it is told",
     A_B NO_HEDGE,
     {REFUSES(0, 1, ERROR_RATE_LIMIT, .retry_after_ms = 2000), READY(3000, 2)},
     .actions = "0 first a; 20xx retry a; 3000 commit 2"},
    {"another replica needs no pause",
     "models: [r]" NO_HEDGE,
     {FAILS(10, 1, .outcome = OUTCOME_UNREACHABLE), READY(20, 2)},
     .actions = "0 first r0; 10 retry r1; 20 commit 2",
     .models[2].in_flight = {0, 1}},
    {"nor does a connection that was closing",
     A_B NO_HEDGE,
     {BREAKS(1, 1, .met_idle_close = true), READY(20, 2)},
     .actions = "0 first a; 1 retry a; 20 commit 2"},
    {"even if the first token will then be late",
     "models: [a], max_ttft_ms: 100",
     {BREAKS(1, 1, .met_idle_close = true), READY(90, 2)},
     .actions = "0 first a; 1 retry a; 90 commit 2",
     .models[0].wait_ms = 200},
    {"a resend spends no retry",
     "models: [a], max_retries: 0",
     {REFUSES(10, 1, ERROR_EDIT, .can_resend = true), READY(20, 2)},
     .actions = "0 first a; 10 retry a; 20 commit 2",
     .has_no_retry_budget = true},
    {"max_retries ends it",
     "models: [a], max_retries: 1",
     {BREAKS(1, 1, .met_idle_close = true), BREAKS(2, 2, .met_idle_close = true)},
     .actions = "0 first a; 1 retry a; 2 exhausted"},
    {"so does the retry budget",
     "models: [a]",
     {REFUSES(10, 1, ERROR_TRANSIENT)},
     .actions = "0 first a; 10 exhausted",
     .has_no_retry_budget = true},
    {"a winner that fails unseen is retried",
     A_B NO_HEDGE,
     {READY(10, 1), BREAKS(20, 1, .met_idle_close = true), READY(30, 2)},
     .actions = "0 first a; 10 commit 1; 20 retry a; 30 commit 2"},
    {"one that the client has seen is not",
     A_B,
     {READY(10, 1), BREAKS(20, 1, .was_relayed = true)},
     .actions = "0 first a; 10 commit 1; 20 exhausted"},
    {"but may be resumed, elsewhere first",
     A_B,
     {READY(10, 1), BREAKS(20, 1, .was_relayed = true, .can_resume = true),
      BREAKS(30, 2, .was_relayed = true, .can_resume = true)},
     .actions = "0 first a; 10 commit 1; 20 resume b; 20 commit 2; 30 resume b; 30 commit 3"},
};

static const struct scenario failovers[] = {
    {"a permanent error moves on at once",
     A_B,
     {REFUSES(10, 1, ERROR_QUOTA), READY(20, 2)},
     .actions = "0 first a; 10 failover b; 20 commit 2"},
    {"so does a wait that is too long",
     A_B,
     {REFUSES(10, 1, ERROR_RATE_LIMIT, .retry_after_ms = 30000), READY(20, 2)},
     .actions = "0 first a; 10 failover b; 20 commit 2"},
    {"the caller's mistake is final",
     A_B,
     {REFUSES(10, 1, ERROR_CALLER)},
     .actions = "0 first a; 10 exhausted"},
    {"a hosted tool may have run",
     A_B,
     {BREAKS(10, 1, .may_have_acted = true)},
     .actions = "0 first a; 10 exhausted"},
    {"too long skips a smaller context",
     "models: [b, a, r]" NO_HEDGE,
     {REFUSES(10, 1, ERROR_TOO_LONG, .status = 400), READY(20, 2)},
     .actions = "0 first b; 10 failover r1; 20 commit 2",
     .models[2].in_flight = {1, 0}},
    {"a rejected answer escalates",
     A_B,
     {READY(10, 1), FAILS(20, 1, .outcome = OUTCOME_REJECTED), READY(30, 2)},
     .actions = "0 first a; 10 commit 1; 20 escalation b; 30 commit 2"},
    {"a model that is down goes last",
     A_B,
     {READY(10, 1)},
     .actions = "0 first b; 10 commit 1",
     .models[0].down = 1},
    {"an ineligible one is passed over",
     A_B,
     {READY(10, 1)},
     .actions = "0 first a (ineligible); 0 first b; 10 commit 1",
     .models[0].is_ineligible = true},
    {"a warm replica is preferred",
     "models: [r]",
     {READY(10, 1)},
     .actions = "0 first r1; 10 commit 1",
     .models[2] = {.in_flight = {0, 4}, .is_warm_at_second = true}},
    {"until it is much the busier",
     "models: [r]",
     {READY(10, 1)},
     .actions = "0 first r0; 10 commit 1",
     .models[2] = {.in_flight = {0, 5}, .is_warm_at_second = true}},
};

#define HEDGED A_B ", backup_after_ms: 100"
#define CHECKED HEDGED ", accept: {json: true}"

static const struct scenario hedges[] = {
    {"the backup wins",
     HEDGED,
     {READY(150, 2)},
     .actions = "0 first a; 100 race b; 150 cancel 1 (overtaken); 150 commit 2"},
    {"the first wins",
     HEDGED,
     {READY(150, 1)},
     .actions = "0 first a; 100 race b; 150 cancel 2; 150 commit 1"},
    {"at 80% of max_ttft_ms by default",
     A_B ", max_ttft_ms: 1000",
     {READY(900, 1)},
     .actions = "0 first a; 800 race b; 900 cancel 2; 900 commit 1"},
    {"three are open at most",
     "models: [a, b, r], backup_after_ms: 100",
     {READY(900, 1)},
     .actions = "0 first a; 100 race b; 200 race r0; 900 cancel 2; 900 cancel 3; 900 commit 1",
     .models[2].in_flight = {0, 1}},
    {"a full backup is asked again, and never queued for",
     HEDGED,
     {{200, .event.type = EVENT_TIMER, .frees = 2}, READY(400, 1)},
     .actions = "0 first a; 350 race b; 400 cancel 2; 400 commit 1",
     .models[1].is_full = true},
    {"without retry budget its permit goes back",
     HEDGED,
     {READY(200, 1)},
     .actions = "0 first a; 100 release b; 200 commit 1",
     .has_no_retry_budget = true},
    {"none for a high risk",
     HEDGED,
     {READY(900, 1)},
     .actions = "0 first a; 900 commit 1",
     .high_risk = true},
    {"none for a pinned call",
     HEDGED,
     {READY(900, 1)},
     .actions = "0 first a; 900 commit 1",
     .is_pinned = true},
    {"too expensive to hedge, but not to fail over",
     HEDGED,
     {REFUSES(200, 1, ERROR_AUTH), READY(300, 2)},
     .actions = "0 first a; 100 race b (ineligible); 200 failover b; 300 commit 2",
     .models[1].is_too_expensive = true},
    {"a backup is no way around a refusal",
     HEDGED,
     {REFUSES(150, 1, ERROR_POLICY)},
     .actions = "0 first a; 100 race b; 150 cancel 2; 150 exhausted"},
    {"a backup's refusal leaves the first open",
     HEDGED,
     {REFUSES(150, 2, ERROR_POLICY), READY(900, 1)},
     .actions = "0 first a; 100 race b; 900 commit 1"},
    {"a backup wins only once it has passed accept",
     CHECKED,
     {READY(150, 2), PASSES(300, 2)},
     .actions = "0 first a; 100 race b; 300 cancel 1 (overtaken); 300 commit 2"},
    {"or once the first has failed",
     CHECKED,
     {READY(150, 2), FAILS(200, 1, .outcome = OUTCOME_BROKEN)},
     .actions = "0 first a; 100 race b; 200 commit 2"},
};

static const struct scenario spills[] = {
    {"waits for its turn",
     A_B NO_HEDGE,
     {FORECAST(0, 100), GRANTED(90, 0), READY(200, 1)},
     .actions = "0 queue a; 90 first a; 200 commit 1",
     .models[0].is_full = true},
    {"spills at once if the wait is long",
     A_B,
     {FORECAST(0, 6000), READY(200, 1)},
     .actions = "0 queue a; 0 spill b; 0 release a; 200 commit 1",
     .models[0].is_full = true},
    {"else at half time, and then whenever there is room",
     A_B NO_HEDGE,
     {FORECAST(0, 100), {5100, .event.type = EVENT_TIMER, .frees = 2}, READY(6000, 1)},
     .actions = "0 queue a; 5250 spill b; 5250 release a; 6000 commit 1",
     .models = {{.is_full = true}, {.is_full = true}}},
    {"background work waits for the model that it prefers",
     A_B ", class: background",
     {FORECAST(0, 6000), GRANTED(7000, 0), READY(7100, 1)},
     .actions = "0 queue a; 7000 first a; 7100 commit 1",
     .models[0].is_full = true},
    {"a full queue spills",
     A_B,
     {READY(10, 1)},
     .actions = "0 queue a (full); 0 spill b; 10 commit 1",
     .models[0] = {.is_full = true, .queue_is_full = true}},
    {"but only that of the first choice",
     "models: [a, b, r]",
     {READY(10, 1)},
     .actions = "0 first a (ineligible); 0 queue b (full); 0 first r0; 10 commit 1",
     .models = {{.is_ineligible = true},
                {.is_full = true, .queue_is_full = true},
                {.in_flight = {0, 1}}}},
    {"a hopeless wait is given up",
     "models: [a], max_total_ms: 1000",
     {FORECAST(5, 60000)},
     .actions = "0 queue a; 5 release a; 5 exhausted",
     .models[0].is_full = true},
    {"a grant at a replica that is down is handed back",
     "models: [r]" NO_HEDGE,
     {{10, .event = {EVENT_GRANTED, .replica = 0}, .frees = 3, .down = 1}, READY(20, 1)},
     .actions = "0 queue r0; 10 release r0; 10 first r1; 20 commit 1",
     .models[2] = {.is_full = true, .in_flight = {0, 1}}},
};

static const struct scenario probes[] = {
    {"one call probes an open breaker, with a hedge behind it",
     HEDGED,
     {READY(150, 2)},
     .actions = "0 probe a; 100 race b; 150 cancel 1 (overtaken); 150 commit 2",
     .models[0] = {.down = 1, .may_be_probed = true}},
    {"a slow model is passed over",
     A_B ", max_ttft_ms: 1000",
     {READY(10, 1)},
     .actions = "0 first b; 10 commit 1",
     .models[0].wait_ms = 3000},
    {"but for its probe",
     A_B ", max_ttft_ms: 1000",
     {READY(10, 1)},
     .actions = "0 probe a; 10 commit 1",
     .models[0] = {.wait_ms = 3000, .may_be_probed = true}},
    {"a failed probe is not repeated",
     A_B,
     {FAILS(10, 1, .outcome = OUTCOME_UNREACHABLE), READY(20, 2)},
     .actions = "0 probe a; 10 failover b; 20 commit 2",
     .models[0] = {.down = 1, .may_be_probed = true}},
    {"a pinned call probes nothing",
     "models: [r]",
     {READY(10, 1)},
     .actions = "0 first r1; 10 commit 1",
     .models[2] = {.down = 1, .may_be_probed = true},
     .is_pinned = true},
};

#define PREEMPTED(ms, attempt, ...)                                                                \
    {                                                                                              \
        ms, attempt, .event = { EVENT_PREEMPTED, .failure = {__VA_ARGS__} }                        \
    }
#define SEEN .was_relayed = true, .can_continue = true

static const struct scenario preemptions[] = {
    {"it goes on at the same model, and spends no retry",
     A_B ", max_retries: 0",
     {READY(10, 1), PREEMPTED(20, 1, SEEN), PREEMPTED(30, 2, SEEN)},
     .actions = "0 first a; 10 commit 1; 20 continue a; 20 commit 2; 30 continue a; 30 commit 3",
     .has_no_retry_budget = true},
    {"or starts again, before its first token too",
     A_B NO_HEDGE,
     {PREEMPTED(5, 1, 0), READY(10, 2), PREEMPTED(20, 2, 0), READY(30, 3)},
     .actions = "0 first a; 5 restart a; 10 commit 2; 20 restart a; 30 commit 3"},
    {"at the same replica",
     "models: [r]" NO_HEDGE,
     {READY(10, 1), PREEMPTED(20, 1, SEEN)},
     .actions = "0 first r1; 10 commit 1; 20 continue r1; 20 commit 2",
     .models[2].in_flight = {1, 0}},
    {"it neither spills nor gives up, and has met max_ttft_ms",
     A_B NO_HEDGE ", max_ttft_ms: 1000, on_late: fail",
     {FORECAST(0, 1), GRANTED(1, 0), READY(10, 1), PREEMPTED(20, 1, SEEN), FORECAST(21, 60000)},
     .actions = "0 queue a; 1 first a; 10 commit 1; 20 queue a; 10000 late max_total_ms",
     .models[0].is_full = true},
    {"no other model starts anew after what the client has",
     A_B NO_HEDGE,
     {FORECAST(0, 1),
      GRANTED(1, 0),
      READY(10, 1),
      {20, 1, {EVENT_PREEMPTED, .failure = {SEEN}}, .disables = 1}},
     .actions = "0 queue a; 1 first a; 10 commit 1; 20 queue a (ineligible); 20 exhausted",
     .models[0].is_full = true},
    {"a backup takes the place of the attempt that it raced",
     HEDGED,
     {PREEMPTED(150, 1, 0), READY(200, 2)},
     .actions = "0 first a; 100 race b; 200 commit 2"},
    {"a broken stream is continued before another model repeats it",
     A_B ", max_retries: 1",
     {READY(10, 1), BREAKS(20, 1, SEEN, .can_resume = true),
      BREAKS(500, 2, SEEN, .can_resume = true)},
     .actions = "0 first a; 10 commit 1; 1xx resume a; 1xx commit 2; 500 resume b; 500 commit 3"},
};

#define HURRIED "models: [a], max_ttft_ms: 1000, on_late: fail"

static const struct scenario deadlines[] = {
    {"max_total_ms", A_B NO_HEDGE, {{0}}, .actions = "0 first a; 10000 late max_total_ms"},
    {"max_ttft_ms", HURRIED, {{0}}, .actions = "0 first a; 1000 late max_ttft_ms"},
    {"in the queue too",
     "models: [a], max_total_ms: 1000",
     {FORECAST(0, 10)},
     .actions = "0 queue a; 1000 late max_total_ms",
     .models[0].is_full = true},
    {"a queue that is joined late still says when to come back",
     A_B NO_HEDGE ", max_ttft_ms: 1000, on_late: fail, max_retries: 0",
     {READY(10, 1), FAILS(1200, 1, .outcome = OUTCOME_BROKEN), FORECAST(1201, 500)},
     .actions = "0 first a; 10 commit 1; 1200 queue b; 1201 release b; 1201 exhausted",
     .models[1].is_full = true},
    {"max_attempt_ms moves on",
     A_B NO_HEDGE ", max_attempt_ms: 300",
     {{0}},
     .actions = "0 first a; 300 time out 1; 300 failover b; 600 time out 2; 600 exhausted"},
    {"no retry starts that cannot end in time",
     "models: [a], max_total_ms: 1000",
     {REFUSES(10, 1, ERROR_RATE_LIMIT, .retry_after_ms = 2000)},
     .actions = "0 first a; 10 exhausted"},
    {"a hopeless call is refused unsent",
     HURRIED,
     {{0}},
     .actions = "0 hopeless",
     .models[0] = {.wait_ms = 3000, .in_flight = {1}}},
    {"unless the upstream is idle now",
     HURRIED,
     {READY(10, 1)},
     .actions = "0 first a; 10 commit 1",
     .models[0].wait_ms = 3000},
    {"a backup's held content has met max_ttft_ms",
     CHECKED ", max_ttft_ms: 1000, on_late: fail",
     {READY(150, 2)},
     .actions = "0 first a; 100 race b; 10000 late max_total_ms"},
    {"an abort ends all that is open",
     HEDGED,
     {{150, .event = {EVENT_ABORT, .failure.outcome = OUTCOME_CANCELLED}}},
     .actions = "0 first a; 100 race b; 150 cancel 1; 150 cancel 2"},
};

struct world {
    struct scenario scenario;
    struct fleet fleet;
    struct dispatch dispatch;
    int64_t due;
    char attempts[16]; /* their addresses are the handles */
    int sent;
    struct buf log;
};

static struct model_state *state_of(const struct fleet *fleet, const struct model *model) {
    return &((struct world *)fleet->context)->scenario.models[model->index];
}

static struct health_view health(const struct fleet *fleet, const struct model *model,
                                 int64_t now) {
    (void)now;
    const struct model_state *state = state_of(fleet, model);
    int64_t wait = state->wait_ms ? MS(state->wait_ms) : NONE;
    return (struct health_view){state->down, 0, {wait, wait, NONE}, wait};
}

static int64_t in_flight(const struct fleet *fleet, const struct model *model, int replica) {
    const int64_t *calls = state_of(fleet, model)->in_flight;
    return replica == NONE ? calls[0] + calls[1] : calls[replica];
}

static int warm_replica(const struct fleet *fleet, const struct model *model) {
    return state_of(fleet, model)->is_warm_at_second ? 1 : NONE;
}

static bool claim_speed_probe(const struct fleet *fleet, const struct model *model, int64_t now) {
    (void)now;
    return state_of(fleet, model)->may_be_probed;
}

static int claim_replica_probe(const struct fleet *fleet, const struct model *model, int64_t now) {
    return claim_speed_probe(fleet, model, now) && state_of(fleet, model)->down ? 0 : NONE;
}

static bool try_admit(const struct fleet *fleet, struct target *target, int64_t now) {
    (void)now;
    return !state_of(fleet, target->model)->is_full;
}

static bool spend_retry(const struct fleet *fleet, int64_t now) {
    (void)now;
    return !((const struct world *)fleet->context)->scenario.has_no_retry_budget;
}

static void log_target(struct world *w, const char *verb, const struct target *target) {
    buf_printf(&w->log, "%s %s", verb, target->model->name);
    if (target->model->upstream->replica_count > 1)
        buf_printf(&w->log, "%zu", target->replica);
}

static struct dispatch_event launch(struct world *w, const struct action *action) {
    const struct model_state *state = state_of(&w->fleet, action->target.model);
    struct dispatch_event answer = {EVENT_SENT, .target = action->target, .streams = true};
    bool queues = action->type == ACTION_ENQUEUE;
    log_target(w, queues ? "queue" : reason_names[action->target.reason], &action->target);
    answer.is_too_expensive = state->is_too_expensive && w->dispatch.open_count;
    if (state->is_ineligible || answer.is_too_expensive)
        answer.type = EVENT_INELIGIBLE;
    else if (queues)
        answer.type = state->queue_is_full ? EVENT_QUEUE_FULL : EVENT_QUEUED;
    else
        answer.attempt = &w->attempts[++w->sent];
    buf_add_text(&w->log, answer.type == EVENT_INELIGIBLE   ? " (ineligible)"
                          : answer.type == EVENT_QUEUE_FULL ? " (full)"
                                                            : "");
    return answer;
}

static void tell(struct world *w, struct dispatch_event event, int64_t now) {
    struct actions actions;
    if (!event.failure.retry_after_ms)
        event.failure.retry_after_ms = NONE;
    w->due = dispatch_step(&w->dispatch, &event, &w->fleet, now, &actions);
    for (const struct action *a = actions.at; a < actions.at + actions.count; a++) {
        int number = a->attempt ? (int)((char *)a->attempt - w->attempts) : 0;
        buf_printf(&w->log, "%s%d ", w->log.len ? "; " : "", (int)((now - START) / NS_PER_MS));
        if (a->type == ACTION_SEND || a->type == ACTION_ENQUEUE) {
            tell(w, launch(w, a), now);
        } else if (a->type == ACTION_TIME_OUT) {
            buf_printf(&w->log, "time out %d", number);
            tell(w,
                 (struct dispatch_event){EVENT_FAILED, a->attempt,
                                         .failure.outcome = OUTCOME_TIMEOUT},
                 now);
        } else if (a->type == ACTION_RELEASE) {
            log_target(w, "release", &a->target);
        } else if (a->type != ACTION_GIVE_UP) {
            buf_printf(&w->log, "%s %d%s", a->type == ACTION_COMMIT ? "commit" : "cancel", number,
                       a->was_overtaken ? " (overtaken)" : "");
        } else if (a->why == GIVE_UP_LATE) {
            buf_printf(&w->log, "late %s", budget_key_names[a->limit]);
        } else {
            buf_add_text(&w->log, a->why == GIVE_UP_HOPELESS ? "hopeless" : "exhausted");
        }
    }
}

static void run_timers(struct world *w, int64_t now, int64_t until) {
    for (int steps = 0; w->due != NEVER && w->due <= until; steps++) {
        assert_true(steps < 1000);
        now = MAX(now, w->due);
        tell(w, (struct dispatch_event){.type = EVENT_TIMER}, now);
    }
}

/* An x stands for a digit that jitter decides. */
static bool matches(const char *got, const char *want) {
    for (; *got && (*got == *want || (*want == 'x' && *got >= '0' && *got <= '9')); got++)
        want++;
    return !*got && !*want;
}

static void play(const struct scenario *scenario) {
    char text[1024];
    snprintf(
        text, sizeof text,
        "upstreams: {u: {url: http://127.0.0.1:1}, v: {url: [http://127.0.0.1:2, "
        "http://127.0.0.1:3]}}\nmodels: {a: {upstream: u, context_tokens: 1000}, b: {upstream: "
        "u, context_tokens: 2000}, r: {upstream: v, context_tokens: 4000}}\n"
        "workflows: {default: {%s}}\n",
        scenario->workflow);
    struct config *config = config_from(text);
    const struct budget *budget = &config->default_workflow->budget;
    struct candidate candidates[3];
    for (size_t i = 0; i < budget->model_count; i++)
        candidates[i] = (struct candidate){budget->models[i], i, .usual_wait = NONE};
    struct random random = {7};
    struct world w = {*scenario,
                      {&w, &random, health, in_flight, warm_replica, claim_replica_probe,
                       claim_speed_probe, try_admit, spend_retry},
                      {budget,
                       {candidates, budget->model_count},
                       START,
                       .streams = true,
                       .has_choice = !scenario->is_pinned,
                       .may_probe = !scenario->is_pinned,
                       .may_hedge = !scenario->is_pinned,
                       .high_risk = scenario->high_risk},
                      .log = buf_with_limit(KIB)};
    int64_t now = START;
    tell(&w, (struct dispatch_event){.type = EVENT_BEGIN}, now);
    for (const struct happening *h = scenario->happenings; h->event.type != EVENT_BEGIN; h++) {
        struct dispatch_event event = h->event;
        run_timers(&w, now, START + MS(h->ms));
        now = START + MS(h->ms);
        event.attempt = &w.attempts[h->attempt];
        if (h->disables)
            w.scenario.models[h->disables - 1].is_ineligible = true;
        if (h->frees) {
            w.scenario.models[h->frees - 1].is_full = false;
            w.scenario.models[h->frees - 1].down = h->down;
        }
        tell(&w, event, now);
    }
    run_timers(&w, now, NEVER);
    if (!matches(buf_text(&w.log), scenario->actions))
        fail_msg("%s\ngot  %s\nwant %s", scenario->name, buf_text(&w.log), scenario->actions);
    buf_free(&w.log);
    config_release(config);
}

#define TABLE(scenarios)                                                                           \
    static void test_##scenarios(void **state) {                                                   \
        (void)state;                                                                               \
        for (size_t i = 0; i < COUNT(scenarios); i++)                                              \
            play(&(scenarios)[i]);                                                                 \
    }
TABLE(retries)
TABLE(failovers)
TABLE(hedges)
TABLE(spills)
TABLE(probes)
TABLE(preemptions)
TABLE(deadlines)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_retries),  cmocka_unit_test(test_failovers),
        cmocka_unit_test(test_hedges),   cmocka_unit_test(test_spills),
        cmocka_unit_test(test_probes),   cmocka_unit_test(test_preemptions),
        cmocka_unit_test(test_deadlines)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
