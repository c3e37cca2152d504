#include "core/policy/scheduler/fair_queue.h"

#include <stdlib.h>

#include "lib/base/random.h"

/* Service is kept in whole numbers, so it is scaled up before a weight divides it. */
enum { SERVICE_SCALE = 1024 };

static struct flow *hold_flow(struct fair_queue *queue, struct flow *parent, uint64_t name) {
    uint64_t key = random_next(&(struct random){(uint64_t)(uintptr_t)parent * 31 + name});
    struct flow *flow = MAP_FIND(&queue->flows, MAP_KEY(key), struct flow, node);
    if (!flow && (flow = malloc(sizeof *flow))) {
        *flow = (struct flow){.parent = parent, .key = key, .weight = 1};
        map_add(&queue->flows, &flow->node, MAP_KEY(flow->key));
    }
    if (flow)
        flow->entries++;
    return flow;
}

static void release_flow(struct fair_queue *queue, struct flow *flow) {
    if (--flow->entries)
        return;
    map_remove(&queue->flows, &flow->node);
    free(flow);
}

static void join_backlog(struct flow *flow) {
    struct flow *parent = flow->parent;
    /* Time spent away earns no credit. */
    flow->place.key = MAX(flow->place.key, parent->backlog ? parent->backlog->key : parent->floor);
    heap_insert(&parent->backlog, &flow->place);
    parent->backlogged_children++;
    parent->backlogged_weight += flow->weight;
}

static void leave_backlog(struct flow *flow) {
    struct flow *parent = flow->parent;
    heap_remove(&parent->backlog, &flow->place);
    parent->backlogged_weight =
        --parent->backlogged_children ? parent->backlogged_weight - flow->weight : 0;
}

struct flow *fair_queue_reserve(struct fair_queue *queue, const struct queue_entry *entry,
                                enum rank rank) {
    struct flow *tenant = hold_flow(queue, &queue->ranks[rank], entry->tenant);
    struct flow *user = tenant ? hold_flow(queue, tenant, entry->user) : NULL;
    if (tenant && !user)
        release_flow(queue, tenant);
    return user;
}

static void join(struct flow *user, struct queue_entry *entry) {
    struct flow *tenant = user->parent;
    if (tenant->waiting == 0)
        tenant->weight = entry->weight;
    entry->flow = user;
    entry->number = user->arrivals++;
    entry->place.key = entry->deadline;
    heap_insert(&user->backlog, &entry->place);
    for (struct flow *flow = user; flow; flow = flow->parent)
        if (flow->waiting++ == 0 && flow->parent)
            join_backlog(flow);
}

bool fair_queue_add(struct fair_queue *queue, struct queue_entry *entry) {
    struct flow *user = fair_queue_reserve(queue, entry, entry->rank);
    if (user)
        join(user, entry);
    return user != NULL;
}

void fair_queue_move(struct fair_queue *queue, struct queue_entry *entry, struct flow *reserved) {
    fair_queue_take(entry, 0);
    fair_queue_settle(queue, entry, 0);
    join(reserved, entry);
}

struct queue_entry *fair_queue_peek(const struct fair_queue *queue, enum rank rank) {
    const struct heap_node *tenant = queue->ranks[rank].backlog;
    if (!tenant)
        return NULL;
    const struct heap_node *user = CONTAINER_OF(tenant, struct flow, place)->backlog;
    return CONTAINER_OF(CONTAINER_OF(user, struct flow, place)->backlog, struct queue_entry, place);
}

static void charge(struct flow *user, int64_t service) {
    for (struct flow *flow = user; flow->parent && service; flow = flow->parent) {
        struct heap_node **backlog = &flow->parent->backlog;
        if (flow->waiting)
            heap_remove(backlog, &flow->place);
        flow->place.key += (int64_t)((double)service * SERVICE_SCALE / flow->weight);
        if (flow->waiting)
            heap_insert(backlog, &flow->place);
    }
}

void fair_queue_take(struct queue_entry *entry, int64_t service) {
    heap_remove(&entry->flow->backlog, &entry->place);
    entry->flow->departures++;
    for (struct flow *flow = entry->flow; flow; flow = flow->parent) {
        if (flow->parent && service)
            flow->parent->floor = MAX(flow->parent->floor, flow->place.key);
        if (--flow->waiting == 0 && flow->parent)
            leave_backlog(flow);
    }
    charge(entry->flow, service);
}

void fair_queue_settle(struct fair_queue *queue, struct queue_entry *entry, int64_t correction) {
    struct flow *user = entry->flow, *tenant = user->parent;
    charge(user, correction);
    release_flow(queue, user);
    release_flow(queue, tenant);
    entry->flow = NULL;
}

int64_t fair_queue_ahead(const struct fair_queue *queue, const struct queue_entry *entry) {
    const struct flow *flow = entry->flow;
    double turns = (double)MIN(MAX(entry->number - flow->departures, 0) + 1, flow->waiting);
    /* While it has its turns, each of its siblings has theirs, as far as they have entries. */
    for (; flow->parent; flow = flow->parent) {
        double others = turns * (flow->parent->backlogged_weight - flow->weight) / flow->weight;
        turns += MIN(others, (double)(flow->parent->waiting - flow->waiting));
    }
    int64_t ahead = (int64_t)(turns + 0.5) - 1;
    for (int rank = 0; rank < (int)entry->rank; rank++)
        ahead += queue->ranks[rank].waiting;
    return ahead;
}
