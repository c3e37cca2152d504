/* status_pages.h: what pacer answers about itself. Loop thread only. Each releases the exchange. */
#pragma once
#include "gateway/worker.h"
#include "net/http_server.h"

void status_page_health(struct worker *worker, struct http_exchange *exchange);
void status_page_ready(struct worker *worker, struct http_exchange *exchange, bool draining);
void status_page_models(struct worker *worker, struct http_exchange *exchange);
