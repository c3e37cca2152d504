/* gateway.h: starts a call. Loop thread only.
 * The call takes over the exchange, answers it, leaves one trace, and frees itself. */
#pragma once
#include "core/api/api.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* `counting` is for the route's token-counting twin, which is relayed and leaves no trace. */
void gateway_start_call(struct worker *worker, struct http_exchange *exchange, enum api api,
                        bool counting);
/* A shadow or judge call, which no tenant pays for and which leaves no trace. */
struct own_call {
    struct state *state; /* that the next three belong to */
    const struct workflow *workflow;
    struct span name;            /* in the ledger, in place of the workflow's */
    const struct budget *budget; /* borrowed until the exchange has ended */
};
void gateway_start_own_call(struct worker *worker, struct http_exchange *exchange, enum api api,
                            const struct own_call *own);

/* Hangs up on the probes that ended calls still watch, and drops the pairs that wait. For the end
 * of a drain. */
void gateway_abandon_probes(struct worker *worker);
