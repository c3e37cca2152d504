/* ledger_sync.h: keeps PostgreSQL's ledger up with this node's, and gives the accounts what other
 * nodes spent before this one came. Without Valkey it also sees to it that only one node enforces
 * limits. Owns one thread and two connections, and borrows the ledger. Main thread. */
#pragma once
#include "services/quota/ledger.h"

struct ledger_sync;

/* After spend_flusher_start, and before the first call. Waits for one try at the server.
 * `*sync` stays NULL without cluster.postgres. */
MUST_USE bool ledger_sync_start(struct ledger_sync **sync, struct ledger *ledger,
                                const struct config *config, struct error *error);
/* After spend_flusher_stop: sends what is left. Accepts NULL. */
void ledger_sync_stop(struct ledger_sync *sync);
