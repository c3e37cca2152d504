/* status_pages.h: what pacer answers about itself. Loop thread only. Each releases the exchange. */
#pragma once
#include <jansson.h>

#include "app/admin/readiness.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

void status_page_health(struct worker *worker, struct http_exchange *exchange, bool in_detail);
void status_page_ready(struct worker *worker, struct http_exchange *exchange,
                       struct readiness *readiness);
/* What that key may name. It is NULL where there are no keys. */
void status_page_models(struct worker *worker, struct http_exchange *exchange,
                        const struct access_key *key);
/* limits_page.c */
void status_page_limits(struct worker *worker, struct http_exchange *exchange);

/* Takes the page, which is NULL if it could not be built. */
void status_page_send(struct worker *worker, struct http_exchange *exchange, int status,
                      json_t *page);
