/* auth.h: the checks that every request passes first, and the answer to one that fails them.
 * Loop thread only. */
#pragma once
#include "core/api/api_error.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* The configured key that the request presents, or NULL. */
const struct access_key *auth_find_key(const struct config *config, const struct http_head *head);
/* `key` is NULL if the request has none. */
bool auth_is_admin(const struct config *config, const struct access_key *key);
/* False, with a refusal whose message borrows `error`, if the request could not be read or is not
 * let in. `has_access`: it has a key, or asks for something that needs none. */
MUST_USE bool auth_admits(const struct config *config, const struct http_request *request,
                          bool has_access, struct api_error *api_error, struct error *error);
/* The request's Origin if `cors.origins` lists it, else NULL. Borrows the configuration. */
const char *auth_cors_origin(const struct config *config, const struct http_head *head);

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
