/* metrics_page.h: GET /metrics. Loop thread only; the page is written on another. */
#pragma once
#include "gateway/worker.h"
#include "net/http_server.h"

/* Answers in its own time, and releases the exchange. */
void metrics_page_serve(struct worker *worker, struct http_exchange *exchange);
