/* spend_alerts.h: tells webhooks of the ledger's crossings, once each, on a thread of its own.
 * Call these on the main thread. It holds its configuration, owns its connections, and borrows the
 * ledger and the Valkey server. The database says which node is first; nodes that share only Valkey
 * ask that. While the database is down, the crossings wait in the ledger. */
#pragma once
#include "lib/net/valkey/valkey_server.h"
#include "services/quota/ledger.h"

struct spend_alerts;

/* Starts the thread, if `config` is the first to have spend alerts. `first` says where the data is,
 * which no reload changes. `valkey` may be NULL. */
MUST_USE bool spend_alerts_prepare(struct spend_alerts **alerts, struct ledger *ledger,
                                   const struct valkey_server *valkey, const struct config *first,
                                   const struct config *config, struct error *error);
/* Switches to `config`, which was prepared. This and the next accept NULL. */
void spend_alerts_configure(struct spend_alerts *alerts, const struct config *config);
/* After the last call. What cannot be sent in a few seconds stays stored. */
void spend_alerts_stop(struct spend_alerts *alerts);
