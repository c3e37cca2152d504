/* ledger_copy.h: brings PostgreSQL's ledger up to date with a node's own. It may be repeated or
 * interrupted at any point. On the connections' thread. Failures are left in the two databases. */
#pragma once
#include "services/quota/ledger_table.h"

/* Sends the rows of the source `only`, or of all if that is 0. Returns how many they were. */
int64_t ledger_copy(struct database *from, struct database *to, int64_t only);
