/* auth.h: the checks that every request passes first. Pure functions. */
#pragma once
#include "core/api/api_error.h"
#include "core/config/config.h"
#include "lib/net/http/http_server.h"

/* The configured key that the request presents, or NULL. */
const struct access_key *auth_find_key(const struct config *config, const struct http_head *head);
/* `key` is NULL if the request has none. */
bool auth_is_admin(const struct config *config, const struct access_key *key);
/* False, with an error whose message borrows `error`, if the request could not be read or is not
 * let in. `has_access`: it has a key, or asks for something that needs none. */
MUST_USE bool auth_admits(const struct config *config, const struct http_request *request,
                          bool has_access, struct api_error *api_error, struct error *error);
/* The request's Origin if `cors.origins` lists it, else NULL. Borrows the configuration. */
const char *auth_cors_origin(const struct config *config, const struct http_head *head);
