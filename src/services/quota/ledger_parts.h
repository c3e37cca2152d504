/* ledger_parts.h: what the files of quota/ share. Private to them, and under the ledger's lock. */
#pragma once
#include <stdatomic.h>

#include "lib/base/thread.h"
#include "services/quota/leases.h"
#include "services/quota/spend_crossings.h"

enum { LEDGER_SHARDS = 64 };

#define SHARE_OF(link, member) CONTAINER_OF(link, struct account_share, member)

struct leases {
    int64_t nodes; /* 0 for a ledger that is not shared */
    bool is_down;
    int64_t wait_ms_max, round;
    int64_t
        missed_round; /* the last whose answers may have been outdated by news that was missed */
    struct link urgent, due; /* shares to report at once, and at leisure */
    struct link leased;      /* those with room, the longest unused first */
    struct link unsaved;     /* those whose totals are not as the disk has them */
    struct link unconfirmed; /* those whose unconfirmed spend is not as the disk has it */
    struct link waiters;
    struct loop *loop;
    struct task *urgent_task; /* NULL while it is on its way, or nobody listens */
};

struct crossings {
    double shares[SPEND_SHARES_MAX];
    size_t share_count;
    int32_t edition; /* of the shares */
    struct link waiting;
    size_t waiting_count;
};

struct ledger_shard {
    pthread_mutex_t lock; /* guards `batch`. Take it before the ledger's */
    struct ledger_batch batch;
    char padding[64]; /* so that two shards share no cache line */
};

struct ledger {
    pthread_mutex_t lock;
    struct account *bill;
    struct accounts tenants, users;
    struct link awaited; /* accounts */
    struct leases leases;
    struct crossings crossings;

    struct thread flusher; /* this and the rest need no lock */
    atomic_bool failing, has_limits, has_rival;
    _Atomic int64_t accounts_limit;
    int64_t source;                 /* of its stored rows; set before the first call */
    _Atomic int64_t stored_version; /* of that source */
    _Atomic int64_t lost_day;       /* of the latest entry that found no room, or 0 */
    pthread_mutex_t paying_lock;    /* held while shards' entries are paid in. Take it first */
    struct ledger_shard shards[LEDGER_SHARDS];
};

/* ledger.c. Finds it, or opens it if that pushes out no other. */
struct account *ledger_account(struct ledger *ledger, struct span tenant, struct span user,
                               int64_t limit);
void ledger_wake(struct link *waiters);
/* Wakes its waiters, if the change may settle their fate. */
void ledger_wake_if_changed(struct account *account, const struct use *before);
/* Without the lock. Pays an entry's cost into the accounts that it is owed to. */
void ledger_pay_in(struct ledger *ledger, const struct ledger_entry *entry, struct quota_time time);

/* spend_crossings.c. After an account's spend may have grown. */
void crossings_note_spend(struct crossings *crossings, struct account *account);
/* After a call was judged by that quota. `verdict` is NULL unless it rests on all nodes' spend. */
void crossings_note_call(struct crossings *crossings, struct account *account,
                         const struct quota *quota, const struct quota_verdict *verdict);

/* ledger_shards.c, without the lock. Pays its entries in, and moves them if `taken` is empty. */
void ledger_take_shard(struct ledger *ledger, size_t shard, struct ledger_batch *taken,
                       struct quota_time time);

/* leases.c, for accounts with a share. Whether the verdict must wait for an answer from the store,
 * which it then asks for. */
bool leases_must_ask(struct ledger *ledger, struct account *account,
                     const struct reservation *reservation, const struct estimate *estimate,
                     const struct quota_verdict *verdict, int64_t now);
void leases_wait(struct ledger *ledger, struct quota_waiter *waiter, int64_t now);
/* After a call has changed the account's use. */
void leases_note(struct ledger *ledger, struct account *account, const struct use *before,
                 int64_t now);
/* After its spend was raised to a figure that the store may not have. */
void leases_note_raised(struct ledger *ledger, struct account *account, const struct use *before);
