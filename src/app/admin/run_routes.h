/* run_routes.h: /pacer/runs/{id} and POST /pacer/feedback. Loop thread only. */
#pragma once
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

bool run_routes_match(const struct http_request *request);
/* Whether it is for a run's events_url, which needs no key. */
bool run_routes_is_link(const struct http_request *request);
/* For a request that the door has admitted; `key` is NULL if it has none. Takes over the exchange.
 */
void run_routes_serve(struct worker *worker, struct http_exchange *exchange,
                      const struct access_key *key);
