/* gateway.h: starts a call. Loop thread only.
 * The call takes over the exchange, answers it, leaves one trace, and frees itself. */
#pragma once
#include "core/api/api.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* `counting` is for the route's token-counting twin, which is relayed and leaves no trace. */
void gateway_start_call(struct worker *worker, struct http_exchange *exchange, enum api api,
                        bool counting);
/* Hangs up on the probes that ended calls still watch. For the end of a drain. */
void gateway_abandon_probes(struct worker *worker);
