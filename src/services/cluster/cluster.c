#include <inttypes.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/lock.h"
#include "lib/base/log.h"
#include "services/cluster/cluster_parts.h"

enum {
    /* A node that has never reached Valkey cannot know, and must not take a whole limit. */
    NODES_ASSUMED = 3,
    REFUSED_MS = 2000,
    RECALL_MS = 250, /* beyond a timeout, for other nodes to give leases back */
};

struct state *cluster_state(struct cluster *cluster) {
    HOLD_LOCK(&cluster->lock);
    return state_hold(cluster->state);
}

void cluster_set_state(struct cluster *cluster, struct state *state) {
    if (!cluster)
        return;
    loads_partition(state, cluster->nodes, true);
    pthread_mutex_lock(&cluster->lock);
    struct state *previous = cluster->state;
    cluster->state = state_hold(state);
    pthread_mutex_unlock(&cluster->lock);
    state_release(previous);
}

bool cluster_is_down(const struct cluster *cluster) {
    return cluster && !cluster->is_up;
}

int64_t cluster_node_count(const struct cluster *cluster) {
    return cluster->nodes;
}

void cluster_note_down(struct cluster *cluster, const char *why) {
    if (!cluster->is_up && cluster->heartbeat.has_begun)
        return;
    struct state *state = cluster_state(cluster);
    leases_note_down(cluster->commons->ledger);
    loads_partition(state, cluster->nodes, false);
    state_release(state);
    log_line(LOG_ERROR,
             "Valkey is down, so this node goes on with 1/%" PRId64
             " of what is left of each limit, and without the cache: %s",
             (int64_t)cluster->nodes, *why ? why : "it refused a command");
    cluster->is_up = false;
    cluster->down_until = *why ? 0 : clock_after_ms(clock_now(), REFUSED_MS);
}

static struct span named_or_all(struct span name) {
    return name.len ? name : SPAN_NONE;
}

/* After an outage, any invalidation may have been missed. */
static void on_invalidation(struct valkey_subscription *subscription, struct span message) {
    struct cluster *cluster = CONTAINER_OF(subscription, struct cluster, invalidations);
    struct span tenant = message.len ? span_cut(&message, '\n') : message;
    cluster->invalidator.run(cluster->invalidator.context, named_or_all(tenant),
                             named_or_all(message));
}

static void start_leaving(struct task *task) {
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, leave_task);
    cluster->is_leaving = true;
    catch_up_stop(cluster);
    loop_post(cluster->loop, &cluster->renewals.task);
}

void cluster_leave(struct cluster *cluster) {
    const struct span words[] = {SPAN("ZREM"), SPAN(ROSTER_KEY), span_of(cluster->process)};
    heartbeat_stop(cluster);
    valkey_send(cluster->valkey, NULL, words, COUNT(words));
    valkey_drain(cluster->valkey, &cluster->left_task);
}

static void finish_leaving(struct task *task) {
    loop_stop(CONTAINER_OF(task, struct cluster, left_task)->loop);
}

static bool equip(struct cluster *cluster, const struct config *config, uint64_t process) {
    if (!(cluster->data_dir = strdup(config->data_dir)) ||
        !(cluster->pool = pool_new(cluster->loop)) ||
        !(cluster->valkey = valkey_new(cluster->loop, cluster->pool, cluster->commons->valkey)))
        return false;
    loads_init(&cluster->heartbeat.loads, process);
    cluster->invalidations.channel = valkey_channel(cluster->valkey, SPAN(INVALIDATIONS_CHANNEL));
    cluster->invalidations.hear = on_invalidation;
    heartbeat_init(cluster);
    return leases_begin(cluster->commons->ledger, cluster->nodes,
                        config->cluster.timeout_ms + RECALL_MS) &&
           valkey_subscribe(cluster->valkey, &cluster->invalidations) && renewals_init(cluster);
}

static bool prepare(struct cluster *cluster, struct state *state, struct error *error) {
    struct membership *membership = &cluster->heartbeat.membership;
    uint64_t process;
    if (RAND_bytes((unsigned char *)&process, sizeof process) != 1)
        return FAIL(error, "cannot get random bytes");
    if (!membership_load(state->config->data_dir, membership, error) ||
        !(cluster->loop = loop_new(error)))
        return false;
    process >>= 1; /* so that it reads back as a count */
    snprintf(cluster->process, sizeof cluster->process, "%" PRIu64, process);
    snprintf(cluster->node, sizeof cluster->node, "%" PRIu64, membership->node);
    cluster->nodes = membership->nodes ? membership->nodes : NODES_ASSUMED;
    cluster_set_state(cluster, state);
    return equip(cluster, state->config, process) || FAIL(error, "out of memory");
}

struct cluster *cluster_new(struct state *state, struct invalidator invalidator,
                            struct error *error) {
    struct cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster) {
        error_format(error, "out of memory");
        return NULL;
    }
    pthread_mutex_init(&cluster->lock, NULL);
    sem_init(&cluster->begun, 0, 0);
    cluster->commons = state->commons;
    cluster->invalidator = invalidator;
    cluster->leave_task.run = start_leaving;
    cluster->left_task.run = finish_leaving;
    if (prepare(cluster, state, error))
        return state->commons->cluster = cluster;
    cluster_free(cluster);
    return NULL;
}

static void *run(void *context) {
    loop_run(((struct cluster *)context)->loop);
    return NULL;
}

bool cluster_start(struct cluster *cluster, struct error *error) {
    if (!thread_start(&cluster->thread, "pacer-cluster", run, cluster, error))
        return false;
    while (sem_wait(&cluster->begun) != 0)
        continue;
    return true;
}

void cluster_free(struct cluster *cluster) {
    if (!cluster)
        return;
    if (cluster->thread.is_running)
        loop_send(cluster->loop, &cluster->leave_task);
    thread_stop(&cluster->thread);
    if (cluster->valkey) {
        heartbeat_stop(cluster);
        renewals_stop(cluster);
        valkey_unsubscribe(cluster->valkey, &cluster->invalidations);
    }
    valkey_free(cluster->valkey);
    pool_free(cluster->pool);
    loop_free(cluster->loop); /* waits for the membership to be saved */
    cluster->commons->cluster = NULL;
    cluster->commons->agreed_secret = NULL;
    loads_free(&cluster->heartbeat.loads);
    state_release(cluster->state);
    sem_destroy(&cluster->begun);
    pthread_mutex_destroy(&cluster->lock);
    free(cluster->data_dir);
    free(cluster);
}
