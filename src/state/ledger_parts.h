/* ledger_parts.h: what the ledger's files and leases.c share. Private to them, and under the
 * ledger's lock.
 */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "state/leases.h"

enum { OUTPUT_SLOTS = 4096 };

#define SHARE_OF(link, member) CONTAINER_OF(link, struct account_share, member)

struct leases {
    int64_t nodes; /* 0 for a ledger that is not shared */
    bool is_down;
    int64_t patience_ms, round;
    int64_t deaf_round; /* the last whose answers may have been outdated by news that was missed */
    struct link pressing, due; /* shares to report at once, and at leisure */
    struct link leased;        /* those with room, the longest unused first */
    struct link unsaved;       /* those whose totals are not as the disk has them */
    struct link unconfirmed;   /* those whose unconfirmed spend is not as the disk has it */
    struct link waiters;
    int64_t accounts_limit;
    struct loop *loop;
    struct task *bell; /* NULL while it is on its way, or nobody listens */
};

struct ledger {
    pthread_mutex_t lock;
    struct account *bill;
    struct accounts tenants, users;
    struct link changed;
    atomic_bool failing;
    struct leases leases;
    /* The top half of a workflow's hash, and then its usual output. */
    _Atomic uint64_t outputs[OUTPUT_SLOTS];
};

/* ledger_disk.c. Finds it, or opens it if that pushes out no other. */
struct account *ledger_account(struct ledger *ledger, struct span tenant, struct span user,
                               int64_t limit);

/* leases.c, for accounts with a share. The use that a call is judged by. */
struct use leases_use(const struct ledger *ledger, const struct account *account);
/* Whether the verdict must wait for an answer from the store, which it then asks for. */
bool leases_must_ask(struct ledger *ledger, struct account *account,
                     const struct reservation *reservation, const struct estimate *estimate,
                     const struct quota_verdict *verdict, int64_t now);
void leases_wait(struct ledger *ledger, struct lease_waiter *waiter, int64_t now);
/* After a call has changed the account's use. */
void leases_note(struct ledger *ledger, struct account *account, const struct use *before,
                 int64_t now);
