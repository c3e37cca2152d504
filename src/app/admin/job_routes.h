/* job_routes.h: pacer's own routes under /pacer/jobs, and calls that ask to become jobs.
 * Loop thread only. The two that serve take over the exchange. */
#pragma once
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

bool job_routes_match(const struct http_request *request);
/* Whether it is for a job's events_url, which needs no key. */
bool job_routes_is_link(const struct http_request *request);
/* For a request that the door has admitted. */
void job_routes_serve(struct worker *worker, struct http_exchange *exchange);

/* Whether a call has "Prefer: respond-async". */
bool job_routes_is_preferred(const struct http_request *request);
void job_routes_submit_call(struct worker *worker, struct http_exchange *exchange, enum api api);
