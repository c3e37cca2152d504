/* leases.h: a ledger's side of limits that hold across nodes. Any thread, behind the ledger's lock.
 * Reports go out in rounds, one at a time. Each answer renews a lease, and this node's view. */
#pragma once
#include "services/quota/ledger.h"

/* Before the ledger is restored. It starts as if the store were down. False without memory. */
MUST_USE bool leases_begin(struct ledger *ledger, int64_t nodes, int64_t wait_ms_max);
bool leases_are_on(const struct ledger *ledger);
/* Sends `urgent_task` once, when there is a report to make at once. NULL takes that back. */
void leases_wake_when_urgent(struct ledger *ledger, struct loop *loop, struct task *urgent_task);

/* Says that the store is up. If it was down, or `has_forgotten`, every account is reported anew. */
void leases_note_up(struct ledger *ledger, int64_t nodes, bool has_forgotten);
void leases_note_down(struct ledger *ledger);

/* Its account stays until the round ends. */
struct lease_renewal {
    struct account *account;
    struct lease_report report;
    struct lease_answer answer;
    bool is_answered, is_refused; /* with neither, the store may or may not have the report */
};

/* Takes the urgent reports, and with `all` the others too. Returns how many, up to `room`. */
size_t leases_start_round(struct ledger *ledger, struct lease_renewal *renewals, size_t room,
                          bool all, struct quota_time time);
/* Wakes the calls that wait. */
void leases_end_round(struct ledger *ledger, const struct lease_renewal *renewals, size_t count,
                      struct quota_time time);
/* With `is_recall`, another node lacks room that this one may hold. */
void leases_hear_news(struct ledger *ledger, struct span tenant, struct span user,
                      const struct lease_totals *totals, bool is_recall, struct quota_time time);
/* From now on, no news is missed. */
void leases_note_listening(struct ledger *ledger);
/* The store has this account. It is reported, unless it was after leases_note_listening. */
void leases_ask_after(struct ledger *ledger, struct span tenant, struct span user);
