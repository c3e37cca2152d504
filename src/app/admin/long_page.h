/* long_page.h: answers with a page about the gateway's state that may be long: it is written on
 * another thread, and sent a piece at a time. Loop thread only. */
#pragma once
#include "features/telemetry/metrics.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* On the other thread. A failure is left in the buffer. */
typedef void long_page_writer(struct buf *out, const struct metrics_sources *sources);

/* Answers in its own time, and releases the exchange. `headers` is constant, and whole lines. */
void long_page_serve(struct worker *worker, struct http_exchange *exchange, long_page_writer *write,
                     const char *headers);
