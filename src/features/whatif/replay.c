#include <stdlib.h>

#include "features/whatif/call.h"
#include "services/store/traces.h"

/* The replay stays a batch behind what is read, so that attempts of the near future can be drawn.
 */
enum { BATCH_CALLS = 2048, BATCH_MS = 300000 };

struct reader {
    struct replay replay;
    double traffic;
    struct recorded *batch[BATCH_CALLS];
    size_t count, room;
    int64_t began_at;
};

void replay_wake_at(struct replay *replay, struct wakeup *wakeup, int64_t at) {
    at = MAX(at, replay->now);
    if (wakeup->is_set && wakeup->node.key == at)
        return;
    if (wakeup->is_set)
        heap_remove(&replay->wakeups, &wakeup->node);
    wakeup->node = (struct heap_node){.key = at};
    if ((wakeup->is_set = at != NEVER))
        heap_insert(&replay->wakeups, &wakeup->node);
}

void *replay_alloc(struct replay *replay, size_t size) {
    void *block = calloc(1, size);
    replay->lacks_memory |= !block;
    return block;
}

struct whatif_sample *replay_count(struct replay *replay, const struct feature *feature,
                                   const struct trace *trace) {
    struct span apart = replay->plan.change->apart_tenant;
    if (apart.at && span_equal(apart, trace->tenant))
        return NULL;
    sample_add(&replay->plan.samples[feature->index], replay->plan.run, trace);
    return &replay->plan.samples[feature->index];
}

static void run_until(struct replay *replay, int64_t end) {
    while (replay->wakeups && replay->wakeups->key < end) {
        struct wakeup *wakeup = CONTAINER_OF(replay->wakeups, struct wakeup, node);
        replay->now = wakeup->node.key;
        replay_wake_at(replay, wakeup, NEVER);
        wakeup->run(replay, wakeup);
    }
}

static void end_batch(struct reader *reader) {
    traffic_start(&reader->replay, reader->batch, reader->count, reader->traffic);
    run_until(&reader->replay, reader->began_at);
    reader->count = 0;
}

static void observe(void *context, const struct observation *seen) {
    struct replay *replay = context;
    replay->lacks_memory |= !timelines_add(&replay->timelines, seen);
}

static bool read_call(void *context, const struct record *record) {
    struct reader *reader = context;
    struct replay *replay = &reader->replay;
    struct history *history = replay->plan.history;
    const struct trace *trace = &record->trace;
    const struct feature *feature = history_feature(history, trace->workflow);
    if (!feature)
        return true;
    if (!recorded_is_replayable(trace)) {
        for (uint64_t n = traffic_copies(replay, trace->id, reader->traffic); n--;)
            replay_count(replay, feature, trace);
        return true;
    }
    int64_t at = history_time(history, request_id_unix_us(trace->id));
    if (reader->count == reader->room || at > clock_after_ms(reader->began_at, BATCH_MS))
        end_batch(reader);
    if (!reader->count)
        reader->began_at = at;
    struct recorded *call = recorded_new(history, replay->plan.config, trace, observe, replay);
    if (call)
        loops_note(replay, reader->batch[reader->count++] = call, trace);
    replay->lacks_memory |= !call;
    return !replay_has_failed(replay);
}

/* When it stopped waiting, in pacer's queue or in an engine's; or NEVER. */
static int64_t served_at(const struct replay *replay, const struct recorded *call) {
    if (!call->own_count)
        return NEVER;
    const struct observation *first = call->own;
    bool has_engine = replay_runs_engine(replay, first->source->site);
    return first->at + (has_engine ? MAX(first->wait, 0) : 0);
}

/* Each comes when it was served, or else as the period begins, and keeps its place and deadline. So
 * the queue stands as it did, without the calls that had caused it. */
static bool read_backlog(void *context, const struct record *record) {
    struct replay *replay = context;
    struct history *history = replay->plan.history;
    const struct trace *trace = &record->trace;
    if (!recorded_is_replayable(trace) || !history_feature(history, trace->workflow))
        return true;
    struct recorded *call = recorded_new(history, replay->plan.config, trace, observe, replay);
    replay->lacks_memory |= !call;
    if (!call)
        return false;
    int64_t came_at = call->arrival.node.key,
            begins_at = history_time(history, history->period.from_us);
    int64_t at =
        MAX(MIN(served_at(replay, call), begins_at - (begins_at - came_at) / NS_PER_MS), came_at);
    call->is_backlog = true;
    call->lead += at - came_at;
    call->arrival.run = call_arrive;
    replay_wake_at(replay, &call->arrival, at);
    return true;
}

static void close_replay(struct replay *replay) {
    for (size_t i = 0; i < EPOCHS_MAX; i++)
        gateway_free(replay->gateways[i]);
    for (size_t i = 0; i < CALLERS_MAX; i++)
        free(replay->loops[i]);
    engines_free(replay);
    rates_free(replay);
    run_calls_free(replay);
    prefixes_free(replay->prefixes);
    ledger_free(replay->ledger);
    timelines_free(&replay->timelines);
}

static bool check_whole(const struct replay *replay, struct error *error) {
    if (replay->is_overrun)
        return FAIL(error,
                    "more than %d calls would be open at once, which is more than a replay holds",
                    OPEN_CALLS_MAX);
    return !replay_has_failed(replay) ||
           FAIL(error, "%s", replay->lacks_memory ? "out of memory" : "cancelled");
}

bool replay_run(const struct replay_plan *plan, struct error *error) {
    struct reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return FAIL(error, "out of memory");
    struct replay *replay = &reader->replay;
    replay->plan = *plan;
    list_init(&replay->held);
    list_init(&replay->idle_runs);
    reader->traffic = plan->change->traffic > 0 ? plan->change->traffic : 1;
    reader->room = (size_t)MAX(BATCH_CALLS / MAX(reader->traffic / 8, 1), 1);
    traces_fetch(plan->history->db, plan->history->backlog, plan->history->backlog_count,
                 read_backlog, replay);
    traces_scan(plan->history->db, plan->history->period, OLDEST_FIRST, read_call, reader);
    end_batch(reader);
    run_until(replay, NEVER);
    bool is_whole = check_whole(replay, error);
    close_replay(replay);
    free(reader);
    return is_whole;
}
