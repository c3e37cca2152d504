/* runs.h: the runs that this node knows of, by tenant and id. Any thread.
 * The table owns them. A run is counted by those who hold it, and has a lock of its own.
 * When the table is full it forgets a closed run, or else the quietest, of a tenant that takes
 * about the most room, so one tenant cannot wipe another's budgets. What is forgotten is still in
 * the database. */
#pragma once
#include "core/trace/run_log.h"
#include "lib/base/digest.h"
#include "lib/base/map.h"
#include "lib/db/database.h"
#include "lib/net/io/loop.h"

enum { RUN_STATUSES_KEPT = 16, RUN_MESSAGE_MAX = 1024, RUN_EPOCH_MAX = 24 };

/* Lives in its owner, on one loop. */
struct run_watch {
    struct link link;
    struct loop *loop;
    struct task task; /* sent after any change; its `run` first clears `is_sent`, under the lock */
    bool is_sent;
};

struct run_status {
    int64_t id;
    char *message;
};

/* What an entry holds in place of a log, if it stands for a key of run_turns.h. */
struct run_turn {
    int64_t run, waiting;
};

struct run {
    struct span tenant, id;
    struct digest key;

    pthread_mutex_t lock; /* guards this group */
    struct run_log log;
    struct run_turn turn;
    struct run_status *statuses;        /* a ring of RUN_STATUSES_KEPT, or NULL */
    int64_t status_count, first_status; /* the second skips those of an earlier run of this id */
    struct link watches;
    size_t listeners;
    int64_t closes_us, kept_until_us; /* as of the last part that it took */
    char epoch[RUN_EPOCH_MAX];        /* names the cluster's copy of the log */
    int64_t shared_count;             /* how much of that has been read */

    struct map_node node; /* this group is the table's */
    struct link aged;
    struct run_tenant *share;
    size_t holders, bytes;
};

/* What runs use of one loop. Lives in its worker, and borrows it all. */
struct run_host {
    struct runs *runs;
    int64_t most; /* limits.runs */
    struct loop *loop;
    struct valkey *valkey; /* NULL without cluster.redis */
    struct store *store;
    size_t shard;
};

struct runs *runs_new(void);
void runs_free(struct runs *runs); /* accepts NULL */
/* Before the first call: takes up the stored runs that are still open. Blocks for a short while. */
void runs_restore(struct runs *runs, const struct location *location, int64_t most);

/* Finds a run, or makes an empty one, which goes again unless it gets a part. `most` is
 * limits.runs. NULL without memory. */
struct run *runs_hold(struct runs *runs, struct span tenant, struct span id, int64_t most);
void runs_release(struct runs *runs, struct run *run); /* accepts NULL */

/* Drops all that it knows of a tenant's runs, and takes none of their parts from other nodes. */
void runs_forget(struct runs *runs, struct span tenant);

/* Paces what a tenant's own key asks of the database, which has one writer and few readers.
 * Returns 0, having counted these parts, or else for how long they would have to wait. */
enum { RUN_PARTS_PER_S = 200, RUN_PARTS_AT_ONCE = 2000 };
int64_t runs_pace(struct runs *runs, struct span tenant, size_t parts, int64_t now);

static inline void run_lock(struct run *run) {
    pthread_mutex_lock(&run->lock);
}

static inline void run_unlock(struct run *run) {
    pthread_mutex_unlock(&run->lock);
}

/* The rest, in run.c, need the run's lock. These two take an encoded part, and wake the watches. */
enum run_source { FROM_THIS_NODE, FROM_THE_CLUSTER };
enum run_taking run_take(struct run *run, struct span part, enum run_source source);
void run_take_status(struct run *run, struct span part);
/* Takes a stored log, if the run has no part yet. That alone does not keep the run in the table. */
void run_adopt(struct run *run, struct run_log *log);
/* Takes the joined parts of a stored log of the same run, which may have come by another node. */
void run_take_joined(struct run *run, const struct run_log *log);
/* The message after the first `*seen`, which it advances; or NULL. Valid while the lock is held. */
const char *run_next_status(const struct run *run, int64_t *seen);
/* For the table. */
size_t run_size(const struct run *run);
void run_destroy(struct run *run);
