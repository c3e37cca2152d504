/* passthrough.h: relays a request that pacer has no budget for, such as /v1/files, and its reply.
 * Loop thread only. Takes over the exchange, and frees itself when done. It leaves no trace. */
#pragma once
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* The worker's configuration must name a passthrough upstream. `path` is what follows "/v1". */
void passthrough_start(struct worker *worker, struct http_exchange *exchange, struct span path);
