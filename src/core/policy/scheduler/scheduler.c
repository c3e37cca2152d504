#include "core/policy/scheduler/scheduler.h"

#include <stdlib.h>

enum {
    STARVATION_MS = 9500, /* background goes at least once in 10 s */

    SAVING_SHARE = 10,
    FIRST_OUTPUT_GUESS = 256,
    DRAIN_SAMPLES = 8, /* before the queue's speed is trusted */
};

#define ANY_REPLICA UINT64_MAX

bool gate_init(struct gate *gate, size_t replica_count) {
    *gate = (struct gate){.concurrency = CONCURRENCY_UNLIMITED,
                          .typical_output = FIRST_OUTPUT_GUESS,
                          .lane_count = replica_count,
                          .lanes = calloc(replica_count, sizeof(struct lane))};
    list_init(&gate->arrivals);
    for (size_t i = 0; gate->lanes && i < replica_count; i++)
        lane_init(&gate->lanes[i]);
    return gate->lanes != NULL;
}

void gate_configure(struct gate *gate, int64_t concurrency, int64_t requests_per_minute,
                    int64_t tokens_per_minute) {
    gate->concurrency = concurrency;
    rate_meter_configure(&gate->meter, requests_per_minute, tokens_per_minute);
}

void gate_free(struct gate *gate) {
    fair_queue_free(&gate->queue);
    free(gate->lanes);
    free(gate->peers);
}

int64_t gate_places(const struct gate *gate, const struct lane *lane) {
    if (!gate->is_shared)
        return gate->concurrency;
    return gate->nodes_apart ? MAX(gate->concurrency / gate->nodes_apart, 1)
                             : MIN(lane->places, gate->concurrency);
}

bool gate_background_is_overdue(const struct gate *gate, int64_t now) {
    return now >= clock_after_ms(gate->background_went_at, STARVATION_MS);
}

static bool has_room(const struct gate *gate, struct lane *lane, const struct ticket *ticket,
                     bool is_overdue, int64_t now) {
    if (gate->concurrency == CONCURRENCY_AUTO)
        return lane_admits(lane, ticket, now) || is_overdue;
    return gate->concurrency == CONCURRENCY_UNLIMITED || lane->in_flight < gate_places(gate, lane);
}

/* The replica with room that has the fewest requests, unless the ticket has an affinity. */
static int find_room(struct gate *gate, const struct ticket *ticket, uint64_t among,
                     bool is_overdue, int64_t now) {
    int best = NONE;
    if (rate_meter_wait(&gate->meter, ticket, is_overdue, now) > 0)
        return NONE;
    for (size_t step = 0; step < gate->lane_count; step++) {
        size_t replica = (ticket->preferred_replica + step) % gate->lane_count;
        struct lane *lane = &gate->lanes[replica];
        if (!((ticket->replicas & among) >> replica & 1) ||
            (best != NONE && lane->in_flight >= gate->lanes[best].in_flight) ||
            !has_room(gate, lane, ticket, is_overdue, now))
            continue;
        best = (int)replica;
        if (step == 0 && ticket->has_affinity)
            break;
    }
    return best;
}

static void count_queued(struct gate *gate, const struct ticket *ticket, int change) {
    gate->queued += change;
    for (size_t i = 0; i < gate->lane_count; i++)
        gate->wanting[ticket->class][i] += ticket->replicas >> i & 1 ? change : 0;
}

static bool grant(struct gate *gate, struct ticket *ticket, int replica, int64_t now) {
    if (replica == NONE)
        return false;
    if (ticket->state == TICKET_QUEUED) {
        fair_queue_take(ticket, MAX(service_of(ticket->input_tokens, ticket->expected_output), 1));
        link_remove(&ticket->link);
        count_queued(gate, ticket, -1);
    }
    ticket->state = TICKET_GRANTED;
    ticket->replica = (size_t)replica;
    ticket->granted_at = now;
    gate->in_flight++;

    if (!ticket_is_foreground(ticket))
        gate->background_went_at = now;
    rate_meter_enter(&gate->meter, ticket, now);
    lane_enter(&gate->lanes[replica], ticket, now);
    return true;
}

static void expect_output(const struct gate *gate, struct ticket *ticket) {
    ticket->expected_output = tighter_limit(ticket->output_cap, gate->typical_output);
}

bool gate_try(struct gate *gate, struct ticket *ticket, int64_t now) {
    for (int class = 0; class <= (int)ticket->class; class ++)
        if (gate->queue.classes[class].waiting)
            return false;
    expect_output(gate, ticket);
    return grant(gate, ticket, find_room(gate, ticket, ANY_REPLICA, false, now), now);
}

static int64_t waiting_like(const struct gate *gate, const struct ticket *ticket) {
    int64_t background = gate->queue.classes[CLASS_BACKGROUND].waiting;
    return ticket_is_foreground(ticket) ? gate->queued - background : background;
}

bool gate_enqueue(struct gate *gate, struct ticket *ticket, int64_t now) {
    if (waiting_like(gate, ticket) == 0) {
        gate->drains[!ticket_is_foreground(ticket)].last_at = now;
        if (!ticket_is_foreground(ticket))
            gate->background_went_at = now;
    }
    expect_output(gate, ticket);
    if (!fair_queue_add(&gate->queue, ticket))
        return false;
    ticket->state = TICKET_QUEUED;
    list_append(&gate->arrivals, &ticket->link);
    count_queued(gate, ticket, 1);
    return true;
}

static struct ticket *grant_queued(struct gate *gate, struct ticket *ticket, uint64_t among,
                                   bool is_overdue, int64_t now) {
    if (!grant(gate, ticket, find_room(gate, ticket, among, is_overdue, now), now))
        return NULL;
    struct drain *drain = &gate->drains[!ticket_is_foreground(ticket)];
    drain->samples = MIN(drain->samples + 1, 4 * DRAIN_SAMPLES);
    drain->interval += (now - drain->last_at - drain->interval) / drain->samples;
    drain->last_at = now;
    return ticket;
}

/* The oldest ticket of the most urgent class that may go to one of these replicas, or NULL. */
static struct ticket *oldest_for(struct gate *gate, uint64_t among) {
    for (int class = 0; class < CLASS_COUNT; class ++) {
        bool any = false;
        for (size_t i = 0; i < gate->lane_count; i++)
            any |= (among >> i & 1) && gate->wanting[class][i];
        if (!any)
            continue;
        LIST_EACH(link, &gate->arrivals) {
            struct ticket *ticket = CONTAINER_OF(link, struct ticket, link);
            if ((int)ticket->class == class && (ticket->replicas & among))
                return ticket;
        }
    }
    return NULL;
}

/* Foreground that takes each token as it comes would keep a large call out for ever. So tokens are
 * saved up for it, once that takes only a small share of the time that it has waited. */
static bool saves_up_for(struct gate *gate, const struct ticket *background, int64_t now) {
    int64_t wait = rate_meter_wait(&gate->meter, background, true, now);
    return wait > 0 && wait * SAVING_SHARE <= now - gate->background_went_at;
}

struct ticket *gate_next(struct gate *gate, int64_t now) {
    struct ticket *background = fair_queue_peek(&gate->queue, CLASS_BACKGROUND), *next = NULL;
    if (background && gate_background_is_overdue(gate, now)) {
        if (grant_queued(gate, background, ANY_REPLICA, true, now))
            return background;
        if (saves_up_for(gate, background, now))
            return NULL;
    }
    for (int class = 0; class < CLASS_COUNT && !next; class ++)
        next = fair_queue_peek(&gate->queue, (enum call_class) class);
    /* One that must wait keeps the rate limit and its own replicas from the rest, but no others. */
    for (uint64_t among = ANY_REPLICA; next; next = oldest_for(gate, among)) {
        if (grant_queued(gate, next, among, false, now))
            return next;
        if (rate_meter_wait(&gate->meter, next, false, now) > 0)
            break;
        among &= ~next->replicas;
    }
    return NULL;
}

void gate_first_token(struct gate *gate, struct ticket *ticket, int64_t now) {
    lane_first_token(&gate->lanes[ticket->replica], ticket, now);
}

void gate_leave(struct gate *gate, struct ticket *ticket, const struct ticket_end *end,
                int64_t now) {
    int64_t correction = 0;
    if (ticket->state == TICKET_QUEUED) {
        fair_queue_take(ticket, 0);
        link_remove(&ticket->link);
        count_queued(gate, ticket, -1);
    } else if (ticket->state == TICKET_GRANTED) {
        correction = service_of(end->input_tokens - ticket->input_tokens,
                                end->output_tokens - ticket->expected_output);
        lane_leave(&gate->lanes[ticket->replica], ticket, end, now);
        rate_meter_leave(&gate->meter, ticket, end, now);
        gate->in_flight--;
        if (end->completed && end->output_tokens)
            gate->typical_output += (end->output_tokens - gate->typical_output) / 8;
    }
    if (ticket->flow)
        fair_queue_settle(&gate->queue, ticket, correction);
    ticket->state = TICKET_OUT;
}

struct forecast gate_forecast(struct gate *gate, const struct ticket *ticket, int64_t now) {
    const struct drain *drain = &gate->drains[!ticket_is_foreground(ticket)];
    struct forecast forecast = {.position = fair_queue_ahead(&gate->queue, ticket) + 1,
                                .wait = rate_meter_wait(&gate->meter, ticket, false, now),
                                .ttft = NONE};
    if (drain->samples >= DRAIN_SAMPLES)
        forecast.wait = MAX(forecast.wait, (forecast.position - 1) * drain->interval);
    for (size_t i = 0; i < gate->lane_count; i++)
        if (ticket->replicas >> i & 1)
            forecast.ttft =
                tighter_limit(forecast.ttft, lane_expected_ttft(&gate->lanes[i], ticket));
    forecast.ttft = MAX(forecast.ttft, 0);
    return forecast;
}
