/* auth.h: the checks that every request passes first, and who calls. Any thread, with no lock. */
#pragma once
#include "core/api/api_error.h"
#include "lib/net/http/http_server.h"
#include "services/auth/key_index.h"

/* The keys and tenants of the file, and those that are stored. Borrows both. */
struct auth {
    const struct config *config;
    struct key_index *index;
};

/* Whether a request needs no key: the file has none, and the gateway has never had any. */
static inline bool auth_is_open(const struct auth *auth) {
    return auth->config->open_access && !key_index_is_closed(auth->index);
}

/* The key that the request presents, or NULL. It lasts as long as the arena and the configuration.
 * Look once for each request: a second look may find it revoked. */
const struct access_key *auth_identify(const struct auth *auth, const struct http_head *head,
                                       struct arena *arena);
/* Likewise. */
const struct access_key *auth_key_with_id(const struct auth *auth, struct span id,
                                          struct arena *arena);
/* The id of a stored key; absent for one in the file, and for NULL. */
static inline struct span auth_stored_id(const struct access_key *key) {
    return span_of(key && key->id != key->name ? key->id : NULL);
}
/* `named_tier` is the one that a trusted caller names, or absent. */
struct tenant_plan auth_plan(const struct auth *auth, struct span tenant, struct span named_tier);
#define SUSPENDED_MESSAGE "The tenant \"%.*s\" is suspended."

/* For a request that was let in for its key, or with NULL, because the gateway is open. */
bool auth_is_admin(const struct config *config, const struct access_key *key);
/* False, with an error whose message borrows `error`, if the request could not be read or is not
 * let in. `has_access`: it has a key, or asks for something that needs none. */
MUST_USE bool auth_admits(const struct auth *auth, const struct http_request *request,
                          bool has_access, struct api_error *api_error, struct error *error);
/* The request's Origin if `cors.origins` lists it, else NULL. Borrows the configuration. */
const char *auth_cors_origin(const struct config *config, const struct http_head *head);
