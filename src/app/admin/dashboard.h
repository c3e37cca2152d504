/* dashboard.h: the page at /, and the routes under /pacer/ that give it its data.
 * Loop thread only. Whatever serves a request releases its exchange. */
#pragma once
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* The page holds no data, so it needs no key. */
void dashboard_serve_page(struct worker *worker, struct http_exchange *exchange);

/* data_routes.c. They are for admins, which the caller checks. */
bool data_routes_match(const struct http_request *request);
void data_routes_serve(struct worker *worker, struct http_exchange *exchange);
