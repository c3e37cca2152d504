/* ledger_disk.h: the accounts' spend, on its way from and to the stored ledger.
 * For the one thread that has the connection. It blocks, but never under the ledger's lock. */
#pragma once
#include "services/quota/ledger_parts.h"

/* Reads this month's spend into a ledger that is not yet in use. */
MUST_USE bool ledger_restore(struct ledger *ledger, struct database *db, struct quota_time time);

/* Has every call that waits for earlier ones try again, as time alone can make room. First it reads
 * the spend of their accounts, where that is unread. */
void ledger_serve_waiters(struct ledger *ledger, struct database *db, struct quota_time time);

enum { SPEND_BATCH_TOTALS = 1024 };

struct spend_batch {
    size_t count;
    struct spend_total totals[SPEND_BATCH_TOTALS];
    char names[SPEND_BATCH_TOTALS][2 * IDENTIFIER_MAX + 1];
};

/* In a shared ledger, adds the figures that are not as the disk has them. True if more are left. */
bool ledger_take_cluster_spend(struct ledger *ledger, enum cluster_spend kind,
                               struct spend_batch *batch);
