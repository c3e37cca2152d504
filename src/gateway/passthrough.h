/* passthrough.h: relays a request that pacer has no budget for, such as /v1/files, and its reply.
 * Loop thread only. Takes over the exchange, and frees itself when done. It leaves no trace. */
#pragma once
#include "gateway/worker.h"
#include "net/http_server.h"

/* The worker's configuration must name a passthrough upstream. `path` is what follows "/v1". */
void passthrough_start(struct worker *worker, struct http_exchange *exchange, struct span path);
