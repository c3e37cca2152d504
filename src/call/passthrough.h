/* passthrough.h: relays a request that pacer has no budget for, such as /v1/images, and its reply.
 * Loop thread only. Takes over the exchange, and frees itself when done. It leaves no trace. */
#pragma once
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* `key` is NULL if the request has none. */
static inline bool passthrough_allows(const struct access_key *key) {
    return !key || !(key->tenant || key->workflow_count);
}

/* The worker's configuration must name a passthrough upstream. `path` is what follows "/v1". */
void passthrough_start(struct worker *worker, struct http_exchange *exchange, struct span path);
