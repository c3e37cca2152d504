/* The calls of a closed loop (clients.h), in order. Each waits until fewer are open than there were
 * clients when it came. A client's first call also waits for its time. */
#include <math.h>

#include "features/whatif/call.h"

/* Loops that have fallen this far behind send without waiting. */
enum { WAITING_MAX = 20000 };

struct closed_loop {
    struct wakeup wakeup;
    struct clients clients;
    struct link waiting;
    size_t open;
};

static void send_next(struct replay *replay, struct wakeup *wakeup) {
    struct closed_loop *loop = CONTAINER_OF(wakeup, struct closed_loop, wakeup);
    double factor = replay->plan.change->traffic > 0 ? replay->plan.change->traffic : 1;
    while (!list_is_empty(&loop->waiting)) {
        struct recorded *next = CONTAINER_OF(loop->waiting.next, struct recorded, waiting);
        bool is_forced = replay->waiting_in_loops > WAITING_MAX || replay_has_failed(replay);
        if ((double)loop->open >= fmax(round(factor * (double)next->turn.clients), 1) && !is_forced)
            return;
        if (next->turn.is_new && replay->now < next->arrival.node.key) {
            replay_wake_at(replay, wakeup, next->arrival.node.key);
            return;
        }
        link_remove(&next->waiting);
        replay->waiting_in_loops--;
        loop->open++;
        int64_t preparing = next->lead - MAX(next->stage_us[STAGE_APP], 0) * NS_PER_US;
        replay_wake_at(replay, &next->arrival, replay->now + (next->turn.is_new ? 0 : preparing));
    }
}

void loops_note(struct replay *replay, struct recorded *call, const struct trace *trace) {
    const struct history *history = replay->plan.history;
    const struct caller_record *caller = history_closed_loop(history, call->feature, trace->tenant);
    if (!caller || call->run_name.at)
        return;
    struct closed_loop **loop = &replay->loops[caller->index];
    if (!*loop && (*loop = replay_alloc(replay, sizeof **loop))) {
        (*loop)->wakeup.run = send_next;
        list_init(&(*loop)->waiting);
    }
    if ((call->loop = *loop))
        call->turn =
            clients_take(&call->loop->clients, history_time(history, request_id_unix_us(trace->id)),
                         history_time(history, aggregate_end_us(trace)));
}

void loops_add(struct replay *replay, struct recorded *call) {
    list_append(&call->loop->waiting, &call->waiting);
    replay->waiting_in_loops++;
    replay_wake_at(replay, &call->loop->wakeup, replay->now);
}

void loops_end_call(struct replay *replay, const struct recorded *call) {
    if (!call->loop)
        return;
    call->loop->open--;
    replay_wake_at(replay, &call->loop->wakeup, replay->now);
}
