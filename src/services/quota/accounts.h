/* accounts.h: a bounded table of what each tenant, or each user, has used.
 * One thread at a time. Owns its accounts. One is forgotten only to make room, and only when that
 * changes no answer: it has no call open, its minute has drained, and no limit counts its spend.
 * Once any spend has been left out, a new account starts as unread. */
#pragma once
#include "core/policy/quota/lease.h"
#include "lib/base/list.h"
#include "lib/base/map.h"

/* What an account has besides, when several nodes draw on it. leases.c keeps it. */
struct account_share {
    struct lease lease;
    struct account *account;
    struct link due, leased, unsaved, unconfirmed;
    int64_t used_at, recalled_until, answered_round;
    int64_t stamp; /* of the latest totals */
    bool is_urgent, is_in_round;
    bool was_partitioned; /* it has spend from an outage, which no answer has confirmed yet */
};

/* Where an account stands with the spend alerts. spend_crossings.c keeps it. */
struct spend_watch {
    int64_t limits[PERIOD_COUNT]; /* of its latest call; there is none unless it is above 0 */
    int64_t next[PERIOD_COUNT];   /* the spend at which it crosses the next share */
    int32_t day, edition;         /* for which, and by which list of shares, that holds */
    bool has_refused[PERIOD_COUNT];
};

struct account {
    struct use use;
    struct spend_watch watch;
    int64_t
        refused_with; /* the money that was left, if its latest call was refused for too little */
    struct account_share *share; /* owned; NULL on a single node */
    bool is_capped, monthly;     /* a limit on spend applies; one for the month does */
    bool is_unread;              /* the stored ledger may have spend that it lacks */
    struct link waiters;         /* calls, the earliest first */
    struct link awaited;         /* listed while there may be any */
    struct link by_use;          /* the latest last */
    struct map_node node;        /* its key is `names`: the tenant, a line break and the user */
    size_t tenant_len;
    char names[];
};

/* Zeroed, but for the list's head. */
struct accounts {
    struct map by_name;
    struct link by_use;
    bool are_shared, lack_spend;
    uint32_t per_tenant[4096]; /* how many there are, by a hash of their tenant alone */
};

static inline struct span account_tenant(const struct account *account) {
    return (struct span){account->names, account->tenant_len};
}

static inline struct span account_user(const struct account *account) {
    return span_after(account->node.key, account->tenant_len + 1);
}

/* Brings its use up to date. */
static inline void account_advance(struct account *account, struct quota_time time) {
    if (account->share)
        lease_advance(&account->share->lease, &account->use, time);
    else
        use_advance(&account->use, time);
}

MUST_USE bool account_add_share(struct account *account);
void account_free(struct account *account);

void accounts_free(struct accounts *accounts);
/* `user` is empty for a tenant's own account. */
struct account *accounts_find(const struct accounts *accounts, struct span tenant,
                              struct span user);
/* Finds or adds one, and marks it as the latest. NULL if there is no room under `limit` (which may
 * be NONE), or no memory. The last tenth of the room is kept for tenants with few accounts. */
struct account *accounts_open(struct accounts *accounts, struct span tenant, struct span user,
                              int64_t limit, struct quota_time time);
/* The same for one that has spend, but forgets no other account for it. */
struct account *accounts_open_in_spare_room(struct accounts *accounts, struct span tenant,
                                            struct span user, int64_t limit);
