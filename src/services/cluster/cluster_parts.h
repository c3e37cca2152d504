/* cluster_parts.h: what cluster.c, heartbeat.c, renewals.c and catch_up.c share. Private to them.
 * On the cluster's thread, unless it says otherwise. */
#pragma once
#include <semaphore.h>

#include "lib/base/thread.h"
#include "services/cluster/cluster.h"
#include "services/cluster/loads.h"
#include "services/cluster/membership.h"
#include "services/quota/lease_store.h"

enum { ROUND_MAX = 128, SECRETS_MAX = 64, ID_TEXT_SIZE = 24 };

struct heartbeat {
    struct task task;
    struct timer timer;
    struct valkey_request request;
    struct state *state; /* held while the request is out */
    struct loads loads;
    int64_t due, fewer_since;
    bool has_loads, has_begun;
    struct membership membership, saving;
    uv_work_t saver;
    bool is_saving, needs_saving;
    struct digest secrets[SECRETS_MAX]; /* other threads may still read an earlier one */
    size_t secret_count;
};

struct renewals {
    struct task task, urgent_task;
    struct timer timer;
    bool awaits_urgent;
    int64_t all_due, rest_until;
    size_t count, answered;
    struct lease_renewal round[ROUND_MAX];
    struct valkey_request requests[ROUND_MAX];
    struct valkey_subscription news;
};

struct catch_up {
    struct task task;
    struct timer timer;
    struct valkey_request request;
    int64_t retry_at;
    int period; /* whose keys are being listed */
    char cursor[ID_TEXT_SIZE];
};

struct cluster {
    pthread_mutex_t lock; /* guards `state` */
    struct state *state;
    struct commons *commons;
    _Atomic bool is_up;
    _Atomic int64_t nodes;
    sem_t begun;
    struct thread thread;
    bool is_leaving;
    int64_t down_until; /* after it has refused a command, as a full one does again and again */

    struct loop *loop;
    struct pool *pool;
    struct valkey *valkey;
    char *data_dir, process[ID_TEXT_SIZE], node[ID_TEXT_SIZE];
    struct invalidator invalidator;
    struct valkey_subscription invalidations;
    struct task leave_task, left_task;
    struct heartbeat heartbeat;
    struct renewals renewals;
    struct catch_up catch_up;
};

/* cluster.c. The caller gets a reference. */
struct state *cluster_state(struct cluster *cluster);
void cluster_note_down(struct cluster *cluster, const char *why);
/* Once the last reports have been made. */
void cluster_leave(struct cluster *cluster);

/* heartbeat.c. The first is for the main thread, before the other starts. */
void heartbeat_init(struct cluster *cluster);
void heartbeat_stop(struct cluster *cluster);

/* renewals.c, likewise. False without memory. */
MUST_USE bool renewals_init(struct cluster *cluster);
void renewals_stop(struct cluster *cluster);

/* catch_up.c. One that is under way starts over. */
void catch_up_start(struct cluster *cluster);
void catch_up_stop(struct cluster *cluster);
