/* The calls of a run that has limits. Each follows the one that it followed, by as long as it did.
 * An agent that a limit stops sends no more. */
#include <stdlib.h>

#include "features/whatif/call.h"
#include "services/runtime/run_needs.h"

enum { IDLE_RUNS_MAX = 10000, KEY_SIZE = 2 * IDENTIFIER_MAX + 16 };

struct replayed_run {
    struct map_node node;
    struct link idle;          /* in the replay's list, while the next two are empty */
    struct link waiting, open; /* its calls, by their `waiting` */
    int64_t shift;             /* how much later than recorded it goes on */
    int64_t forget_at;
    bool is_stopped;
    struct run_log log;
    char key[];
};

#define CALL_AT(member) CONTAINER_OF(member, struct recorded, waiting)

static void forget(struct replay *replay, struct replayed_run *run) {
    map_remove(&replay->runs, &run->node);
    link_remove(&run->idle);
    run_log_free(&run->log);
    free(run);
}

static struct span key_of(const struct recorded *call, char text[KEY_SIZE]) {
    struct span tenant = span_head(call->tenant, IDENTIFIER_MAX),
                name = span_head(call->run_name, IDENTIFIER_MAX);
    char *end = mempcpy(mempcpy(text, &call->copy, sizeof call->copy), name.at, name.len);
    *end++ = '\n';
    return span_between(text, tenant.len ? mempcpy(end, tenant.at, tenant.len) : end);
}

static struct replayed_run *open_run(struct replay *replay, const struct recorded *call,
                                     int64_t at) {
    char text[KEY_SIZE];
    struct span key = key_of(call, text);
    struct replayed_run *run = MAP_FIND(&replay->runs, key, struct replayed_run, node);
    if (run)
        return run;
    LIST_EACH(link, &replay->idle_runs) {
        struct replayed_run *oldest = CONTAINER_OF(link, struct replayed_run, idle);
        if (oldest->forget_at > replay->now && replay->runs.count < IDLE_RUNS_MAX)
            break;
        forget(replay, oldest);
    }
    if (!(run = replay_alloc(replay, sizeof *run + key.len)))
        return NULL;
    list_init(&run->waiting);
    list_init(&run->open);
    run->shift = at - call->arrival.node.key;
    map_add(&replay->runs, &run->node, (struct span){memcpy(run->key, key.at, key.len), key.len});
    return run;
}

static bool follows_open_call(struct replayed_run *run, const struct recorded *call) {
    LIST_EACH(link, &run->open)
        if (CALL_AT(link)->ended_at <= call->arrival.node.key)
            return true;
    return false;
}

static void send_next(struct replay *replay, struct replayed_run *run) {
    LIST_EACH(link, &run->waiting) {
        struct recorded *call = CALL_AT(link);
        if (!run->is_stopped && follows_open_call(run, call))
            break;
        link_remove(link);
        if (run->is_stopped) {
            free(call);
            continue;
        }
        list_append(&run->open, link);
        replay_wake_at(replay, &call->arrival, call->arrival.node.key + run->shift);
    }
    link_remove(&run->idle);
    if (list_is_empty(&run->open))
        list_append(&replay->idle_runs, &run->idle);
}

void run_calls_add(struct replay *replay, struct recorded *call, int64_t at) {
    if (!(call->run = open_run(replay, call, at))) {
        free(call);
        return;
    }
    list_append(&call->run->waiting, &call->waiting);
    send_next(replay, call->run);
}

static struct run_part part_of(const struct replayed_call *call) {
    struct run_part part;
    run_part_decode(&part, SPAN_NONE);
    part.kind = RUN_PART_CALL;
    part.id = call->recorded->id;
    part.start_us = history_unix_us(call->replay->plan.history, call->start_time);
    part.app_us = part.duration_us = 0;
    part.flags = call->terms.generates ? 0 : PART_EMBEDS;
    return part;
}

static void log_part(const struct replayed_call *call, struct run_part part) {
    call->replay->lacks_memory |=
        !run_needs_log(&call->recorded->run->log, call->workflow, call->recorded->workflow, part);
}

enum limit_answer run_calls_judge(struct replayed_call *call) {
    struct replayed_run *run = call->recorded->run;
    struct budget *budget = &call->budget;
    struct run_part part = part_of(call);
    struct run_ask ask = {part.id, history_unix_us(call->replay->plan.history, call->replay->now),
                          NAN, NAN, .workflow = call->recorded->workflow};
    part.flags |= PART_OPEN;
    run_needs_cover(&call->terms, budget->models, budget->model_count, 0, &part, &ask);
    if (!run_log_find(&run->log, part.id))
        log_part(call, part);
    struct run_ruling ruling = run_judge(&run->log, &ask);
    if (ruling.verdict == RUN_WAIT)
        return LIMIT_WAITS;
    run->is_stopped |= ruling.verdict != RUN_GO && !call->recorded->met_run_limit;
    if (ruling.verdict == RUN_REFUSE)
        return LIMIT_REFUSES;
    call->wraps_up = ruling.verdict == RUN_WRAP_UP;
    if (ruling.deadline_us != NONE)
        budget->max_total_ms =
            tighter_limit(budget->max_total_ms, MAX(ruling.deadline_us - part.start_us, 0) / 1000);
    budget->max_cost_usd = fmin(budget->max_cost_usd, ruling.granted_usd);
    return LIMIT_FITS;
}

void run_calls_end_call(struct replay *replay, struct recorded *recorded,
                        const struct replayed_call *call) {
    struct replayed_run *run = recorded->run;
    if (!run)
        return;
    if (call) {
        struct run_part part = part_of(call);
        bool has_failed = call->status != CALL_OK;
        part.duration_us = (replay->now - call->start_time) / NS_PER_US;
        part.cost_usd = call->spent_usd + recorded->other_usd;
        part.flags |= (has_failed ? PART_FAILED : 0) | (call->wraps_up ? PART_WRAPS_UP : 0) |
                      (has_failed && !call->attempt_count ? PART_REFUSED : 0);
        log_part(call, part);
        run->forget_at = clock_after_ms(replay->now, call->workflow->run.idle_ms);
        /* Its deadline has passed, or its money has gone, in mid-call. */
        run->is_stopped |= has_failed && !recorded->length.is_bound &&
                           call->missed & (BUDGET_BIT(BUDGET_TOTAL) | BUDGET_BIT(BUDGET_COST));
    }
    link_remove(&recorded->waiting);
    run->shift = replay->now - recorded->ended_at;
    send_next(replay, run);
}

void run_calls_free(struct replay *replay) {
    MAP_EACH(node, &replay->runs)
        forget(replay, MAP_ITEM(node, struct replayed_run, node));
    map_free(&replay->runs);
}
