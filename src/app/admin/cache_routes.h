/* cache_routes.h: /pacer/memo/{key} and DELETE /pacer/cache. Loop thread only. */
#pragma once
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

bool cache_routes_match(const struct http_request *request);
/* For a request that the door has admitted; `key` is NULL where there are no keys. Releases the
 * exchange. */
void cache_routes_serve(struct worker *worker, struct http_exchange *exchange,
                        const struct access_key *key);
