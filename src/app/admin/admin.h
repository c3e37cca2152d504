/* admin.h: what pacer's own routes need beside a worker. The server owns it. Any thread. */
#pragma once
#include "features/alerts/alert_board.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

struct admin {
    atomic_bool is_unready;         /* /readyz answers 503 */
    _Atomic int64_t ready_asked_at; /* by the monotonic clock, or 0 */
    struct alert_board alerts;
    struct keystore *keystore;
    struct tenant_data *tenant_data;
};

/* These are for the main thread. The first loads the stored keys and tenants, once all else that is
 * kept of tenants is in memory. It borrows its
 * arguments until admin_stop, which follows the last request and is needed after a failure too. */
MUST_USE bool admin_start(struct admin *admin, struct state *state, struct store *store,
                          struct cache *cache, struct cache *idempotent_answers,
                          struct error *error);
/* Whether `config` may take the place of the state's. */
MUST_USE bool admin_allows_reload(const struct state *state, const struct config *config,
                                  struct error *error);
/* Before any request is served under it. */
void admin_configure(struct admin *admin, const struct config *config);
void admin_stop(struct admin *admin);
