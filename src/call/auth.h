/* auth.h: the checks that every request passes first, and the answer to one that fails them.
 * Loop thread only. */
#pragma once
#include "core/api/api_error.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* The configured key that the request presents, or NULL. */
const struct access_key *door_find_key(const struct config *config, const struct http_head *head);
/* `key` is NULL if the request has none. */
bool door_is_admin(const struct config *config, const struct access_key *key);
/* False, with a refusal whose message borrows `error`, if the request could not be read or is not
 * let in. `has_pass`: it has a key, or asks for something that needs none. */
MUST_USE bool door_admits(const struct config *config, const struct http_request *request,
                          bool has_pass, struct refusal *refusal, struct error *error);
/* The request's Origin if `cors.origins` lists it, else NULL. Borrows the configuration. */
const char *door_cors_origin(const struct config *config, const struct http_head *head);

/* Starts the worker's header lines with those that every response has. */
struct buf *door_start_headers(struct worker *worker, struct span request_id,
                               const char *cors_origin);
/* Adds whether, or when, the client should try again. */
void door_add_retry_advice(struct buf *headers, const struct refusal *refusal);

/* These answer a request that is not a call, and release its exchange. */
void door_respond(struct worker *worker, struct http_exchange *exchange, int status,
                  struct span headers, struct span body);
void door_refuse(struct worker *worker, struct http_exchange *exchange, struct refusal refusal);
