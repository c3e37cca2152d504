/* fair_queue.h: the order in which waiting entries go. Within a rank: the tenant that has
 * had the least service for its weight, then likewise among its users, then the earliest deadline.
 * Pure: the caller does the locking. Owns its flows, which last only while they have entries,
 * so the queue's own bound covers them. Borrows the entries. */
#pragma once
#include "core/policy/scheduler/queue_entry.h"
#include "lib/base/map.h"

/* A rank, a tenant in a rank, or a user of a tenant. */
struct flow {
    struct heap_node place; /* among its parent's backlog; the key is its service */
    struct heap_node *backlog;
    struct flow *parent;
    struct map_node node;
    uint64_t key;
    double weight;
    int64_t waiting, entries; /* the second counts granted ones too */
    int64_t arrivals, departures;
    int64_t floor; /* the service of the child that went last, from which a newcomer starts */
    int64_t backlogged_children;
    double backlogged_weight;
};

/* Zeroed, it is empty. Its owner frees the map, once every entry has been settled. */
struct fair_queue {
    struct flow ranks[RANK_COUNT];
    struct map flows;
};

/* False without memory. */
MUST_USE bool fair_queue_add(struct fair_queue *queue, struct queue_entry *entry);
/* A waiting entry changes rank in two steps, so that a lack of memory (NULL) changes nothing. */
struct flow *fair_queue_reserve(struct fair_queue *queue, const struct queue_entry *entry,
                                enum rank rank);
void fair_queue_move(struct fair_queue *queue, struct queue_entry *entry, struct flow *reserved);
/* The next of that rank, or NULL. */
struct queue_entry *fair_queue_peek(const struct fair_queue *queue, enum rank rank);
/* Takes an entry out of the order. Its flows are charged what it is likely to use. */
void fair_queue_take(struct queue_entry *entry, int64_t service);
/* For an entry that was taken: corrects that charge, and lets go of its flows. */
void fair_queue_settle(struct fair_queue *queue, struct queue_entry *entry, int64_t correction);
/* About how many go before it, if no more arrive. */
int64_t fair_queue_ahead(const struct fair_queue *queue, const struct queue_entry *entry);

static inline int64_t service_of(int64_t input_tokens, int64_t output_tokens) {
    return input_tokens + 2 * output_tokens;
}
