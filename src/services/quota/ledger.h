/* ledger.h: what every tenant and user, and the whole bill, has used of its limits.
 * Any thread, behind one short lock, which is what makes limits exact. A call that is under no
 * limit never takes it. It reads no clock.
 * It outlives reloads: each call brings the limits that apply to it. Owns the accounts. */
#pragma once
#include "lib/net/io/loop.h"
#include "services/quota/accounts.h"
#include "services/quota/ledger_table.h"

struct ledger;

enum scope { SCOPE_BILL, SCOPE_TENANT, SCOPE_USER, SCOPE_COUNT };

/* A call that waits for a lease, or for earlier calls. Zeroed, but for the first four members. */
struct quota_waiter {
    struct loop *loop;
    struct task *wake;  /* posted once `waits` is false: reserve again */
    int64_t give_up_at; /* from then on, this node's view alone decides */
    int64_t deadline;   /* and from then on, it is denied what earlier calls hold */
    bool waits, waits_for_calls;
    int64_t since, round;
    struct task mail;
    struct link link;
};

/* One call's place in the ledger. It borrows its quotas from the call's configuration. */
struct reservation {
    const struct quota *quotas[SCOPE_COUNT]; /* NULL where no limit applies */
    struct estimate estimate;
    struct account *accounts[SCOPE_COUNT]; /* set by ledger_reserve */
    bool is_held;
    int64_t paid; /* so far */
    struct quota_waiter waiter;
};

struct applicant {
    struct span tenant, user;
    int64_t tenants_limit, users_limit; /* on accounts; NONE to open one whatever their number */
};

struct denial {
    enum scope scope;
    bool no_room;   /* for its account; then there is no verdict */
    bool has_rival; /* likewise: see RIVAL_MESSAGE */
    struct quota_verdict verdict;
    bool is_of_share; /* only this node's share is in the way, as the shared store is down */
};

struct ledger *ledger_new(void);
void ledger_free(struct ledger *ledger); /* accepts NULL */

/* At the start, and with each reload. The bound is on accounts that no call under a limit opens. */
void ledger_configure(struct ledger *ledger, int64_t accounts_limit, bool has_limits);
/* While another node enforces the same limits and shares none, every reservation is denied. */
#define RIVAL_MESSAGE                                                                              \
    "Another node on this PostgreSQL enforces limits, and without cluster.redis each node would "  \
    "grant all of each limit. Set cluster.redis, or run one node at a time."

/* Takes the reservation's estimate from all of its quotas, or from none. It may set `waiter.waits`
 * instead, and then denies nothing. */
MUST_USE bool ledger_reserve(struct ledger *ledger, const struct applicant *applicant,
                             struct reservation *reservation, struct quota_time time,
                             struct denial *denial);
/* On the waiter's loop. Does nothing unless it waits. */
void ledger_stop_waiting(struct ledger *ledger, struct quota_waiter *waiter);
/* For a reservation that is held and has used no tokens: pays `cost`, which is all so far, and
 * gives up its estimate. Then it takes the new one, or none, or waits likewise. */
MUST_USE bool ledger_revise(struct ledger *ledger, struct reservation *reservation, int64_t cost,
                            const struct estimate *estimate, struct quota_time time,
                            struct denial *denial);
/* Once for each reservation that is held. */
void ledger_settle(struct ledger *ledger, struct reservation *reservation, int64_t tokens,
                   int64_t cost, struct quota_time time);
/* Holds money and output tokens in every scope, with no call in flight. Negative amounts give them
 * back. `tokens_used` count toward the minute. */
void ledger_hold(struct ledger *ledger, struct span tenant, struct span user, int64_t cost,
                 int64_t tokens, int64_t tokens_used, struct quota_time time);

#define SCOPE_BIT(scope) (1U << (scope))
#define ALL_SCOPES (SCOPE_BIT(SCOPE_COUNT) - 1)

/* Keeps an entry for the stored ledger. Its `owed_to` has the SCOPE_BITs of the accounts that no
 * reservation has paid; they get its cost within a moment. Threads with shards of their own do not
 * wait for each other. */
void ledger_record(struct ledger *ledger, size_t shard, const struct ledger_entry *entry);
/* Stores the record of a background response; or, with an entry in its place, removes it in the
 * transaction that stores the entry. */
void ledger_record_response(struct ledger *ledger, int64_t key, struct span record,
                            const struct ledger_entry *entry);
/* Gives the accounts all that is owed to them now. */
void ledger_catch_up(struct ledger *ledger, struct quota_time time);

struct standing {
    struct use use;
    int64_t refused_with; /* see struct account */
};

/* Of a user; with none, of the tenant; with neither, of the whole bill. */
struct standing ledger_standing(struct ledger *ledger, struct span tenant, struct span user,
                                struct quota_time time);
struct use ledger_use(struct ledger *ledger, struct span tenant, struct span user,
                      struct quota_time time);

struct ledger_counts {
    int64_t tenants, users;
};
struct ledger_counts ledger_count(struct ledger *ledger);

/* Runs under the lock, so it must be short. The name is borrowed until it returns. */
typedef void standing_visitor(void *context, struct span tenant, struct standing standing);
/* Takes the lock for a few at a time, in no order. Not for an event loop: there may be many. */
void ledger_visit_tenants(struct ledger *ledger, standing_visitor *visit, void *context,
                          struct quota_time time);

/* Raises an account to what all nodes are known to have spent. */
void ledger_raise(struct ledger *ledger, const struct spend_total *total, struct quota_time time);
bool ledger_is_failing(struct ledger *ledger);
