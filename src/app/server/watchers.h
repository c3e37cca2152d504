/* watchers.h: all that shows the gateway's work to the outside: /metrics, exporters and alerts.
 * Main thread, but for the routes, which are for a loop's. It lives in the server, and owns them.
 */
#pragma once
#include "features/telemetry/export.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

struct watchers {
    struct monitor *monitor; /* for the workers */
    struct exports exports;
    struct alert_evaluator *evaluator; /* NULL until a configuration has alerts */
    const struct config *first;        /* borrowed */
};

/* Once the store is open, and before the first call. `config` must outlast them. Stop them after a
 * failure too. */
MUST_USE bool watchers_start(struct watchers *watchers, const struct config *config, size_t shards,
                             struct error *error);
/* A reload is in two steps, since only the first may fail. Both go before any call uses `config`.
 */
MUST_USE bool watchers_prepare(struct watchers *watchers, const struct config *config,
                               struct error *error);
void watchers_configure(struct watchers *watchers, const struct config *config);
/* After the loops have ended. Sends what is left, for a few seconds at most. Accepts zeroed ones.
 */
void watchers_stop(struct watchers *watchers);

/* Their routes, which are for admins. */
bool watchers_match(const struct http_request *request);
void watchers_serve(struct worker *worker, struct http_exchange *exchange);
