/* ledger.h: what every tenant and user, and the whole bill, has used of its limits.
 * Any thread, behind one short lock, which is what makes limits exact. It reads no clock.
 * It outlives reloads: each call brings the limits that apply to it. Owns the accounts. */
#pragma once
#include "net/loop.h"
#include "state/accounts.h"
#include "store/spend_file.h"

struct ledger;

enum scope { SCOPE_BILL, SCOPE_TENANT, SCOPE_USER, SCOPE_COUNT };

/* A call that waits for a lease. Zeroed, but for the first three members. */
struct lease_waiter {
    struct loop *loop;
    struct task *wake;  /* posted once `waits` is false: reserve again */
    int64_t give_up_at; /* from then on, this node's view alone decides */
    bool waits;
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
    struct lease_waiter waiter;
};

struct applicant {
    struct span tenant, user;
    int64_t tenants_limit, users_limit; /* on accounts; NONE to open one whatever their number */
};

struct denial {
    enum scope scope;
    bool no_room; /* for its account; then there is no verdict */
    struct quota_verdict verdict;
    bool is_of_share; /* only this node's share is in the way, as the shared store is down */
};

struct ledger *ledger_new(void);
void ledger_free(struct ledger *ledger); /* accepts NULL */

/* Takes the reservation's estimate from all of its quotas, or from none. In a shared ledger
 * it may set `waiter.waits` instead, and then denies nothing. */
MUST_USE bool ledger_reserve(struct ledger *ledger, const struct applicant *applicant,
                             struct reservation *reservation, struct quota_time time,
                             struct denial *denial);
/* On the waiter's loop. Does nothing unless it waits. */
void ledger_stop_waiting(struct ledger *ledger, struct lease_waiter *waiter);
/* Puts another estimate in the place of one that is held, or leaves that if the new one does not
 * fit. It may wait likewise. */
MUST_USE bool ledger_revise(struct ledger *ledger, struct reservation *reservation,
                            const struct estimate *estimate, struct quota_time time,
                            struct denial *denial);
/* Once for each reservation that is held. */
void ledger_settle(struct ledger *ledger, struct reservation *reservation, int64_t tokens,
                   int64_t cost, struct quota_time time);
/* Of a user; with none, of the tenant; with neither, of the whole bill. */
struct use ledger_use(struct ledger *ledger, struct span tenant, struct span user,
                      struct quota_time time);

struct tenant_use {
    char name[IDENTIFIER_MAX + 1];
    struct use use;
};

struct ledger_counts {
    int64_t tenants, users;
};

/* Copies up to `room` tenants, the lately used ones first. */
struct ledger_counts ledger_list(struct ledger *ledger, struct tenant_use *out, size_t room,
                                 struct quota_time time);

/* A workflow's usual output tokens for each choice, or NONE. These two take no lock. */
int64_t ledger_usual_output(struct ledger *ledger, struct span workflow);
void ledger_note_output(struct ledger *ledger, struct span workflow, int64_t tokens);

/* Reads this month's spend into a ledger that is not yet in use. Blocks. */
MUST_USE bool ledger_restore(struct ledger *ledger, struct database *db, int64_t accounts_limit,
                             struct quota_time time);

/* Then, in a shared ledger, what all nodes together were known to have spent. */
MUST_USE bool ledger_restore_totals(struct ledger *ledger, struct database *db,
                                    int64_t accounts_limit, struct quota_time time);
/* And how much of its own spend the store has not confirmed. */
MUST_USE bool ledger_restore_unconfirmed(struct ledger *ledger, struct database *db,
                                         struct quota_time time);

enum { SPEND_BATCH_ROWS = 1024 };

struct spend_batch {
    size_t count;
    struct spend_row rows[SPEND_BATCH_ROWS];
    char names[SPEND_BATCH_ROWS][2 * IDENTIFIER_MAX];
};

/* Moves spend that is not on disk into an empty batch. True if more is left. */
bool ledger_take_unsaved(struct ledger *ledger, struct spend_batch *batch);
/* The same in a shared ledger, for all nodes' spend and for its own unconfirmed spend. These rows
 * replace the stored ones, so that what is heard twice counts once: one has the day's figure, and
 * that of the month's first day has the month's. */
bool ledger_take_totals(struct ledger *ledger, struct spend_batch *batch);
bool ledger_take_unconfirmed(struct ledger *ledger, struct spend_batch *batch);
/* Records whether the last write succeeded, and returns whether the one before had failed. */
bool ledger_note_saving(struct ledger *ledger, bool saved);
bool ledger_is_failing(struct ledger *ledger);
