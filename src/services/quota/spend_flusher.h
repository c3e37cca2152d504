/* spend_flusher.h: writes the ledger to the data directory. Start and stop it from the main thread.
 * Owns a connection and one thread, and borrows the ledger. What cannot be written waits in the
 * ledger, which goes on enforcing it. */
#pragma once
#include "services/quota/ledger.h"

struct spend_flusher;

struct quota_time quota_time_now(void);

/* Restores the ledger first. The caller has opened the store. */
struct spend_flusher *spend_flusher_start(struct ledger *ledger, const char *data_dir,
                                          struct error *error);
/* Writes what is left. Accepts NULL. */
void spend_flusher_stop(struct spend_flusher *flusher);
