/* respond.h: what all of pacer's responses have in common. Loop thread only. */
#pragma once
#include "services/auth/auth.h"
#include "services/runtime/worker.h"

/* Starts the worker's header lines with those that every response has. */
struct buf *respond_start_headers(struct worker *worker, struct span request_id,
                                  const char *cors_origin);
/* Adds whether, or when, the client should try again. */
void respond_add_retry_advice(struct buf *headers, const struct api_error *api_error);

/* These answer a request that is not a call, and release its exchange. */
void respond_whole(struct worker *worker, struct http_exchange *exchange, int status,
                   struct span headers, struct span body);
void respond_error(struct worker *worker, struct http_exchange *exchange,
                   struct api_error api_error);
void respond_lack_memory(struct worker *worker, struct http_exchange *exchange);
