#include "services/auth/auth.h"

#include <inttypes.h>

#include "lib/base/text.h"

static enum code describe_fault(const struct limits *limits, const struct http_request *request,
                                struct error *error) {
    switch (request->fault) {
    case FAULT_HEAD_TOO_LARGE:
        error_format(error,
                     "The request's headers are over limits.headers (%" PRId64
                     " bytes), or more than 256. Send fewer, or raise the limit.",
                     limits->headers);
        return CODE_BODY_TOO_LARGE;
    case FAULT_BODY_TOO_LARGE:
        if (request->head->content_length == NONE)
            error_format(error, "The request body is");
        else
            error_format(error, "The request body is %" PRId64 " bytes,",
                         request->head->content_length);
        error_format(error,
                     "%s over limits.body (%" PRId64 " bytes). Send less, or raise the limit.",
                     error->message, limits->body);
        return CODE_BODY_TOO_LARGE;
    case FAULT_NO_ROOM:
        error_format(error,
                     "The request bodies that pacer is holding have reached limits.held_bodies "
                     "(%" PRId64 " bytes). Try again shortly, or raise the limit.",
                     limits->held_bodies);
        return CODE_OVERLOADED;
    case FAULT_TOO_SLOW:
        error_format(error,
                     "The request did not arrive within limits.head_timeout (%" PRId64
                     " ms). Send it without pausing, or raise the limit.",
                     limits->head_timeout_ms);
        return CODE_INVALID_REQUEST;
    default:
        error_format(error, "The request is not valid HTTP/1.1: %s.",
                     request->problem ? request->problem : "it ends early");
        return CODE_INVALID_REQUEST;
    }
}

const char *auth_cors_origin(const struct config *config, const struct http_head *head) {
    for (size_t i = 0; i < config->cors_origin_count; i++)
        if (span_is_nocase(http_header(head, "origin"), config->cors_origins[i]))
            return config->cors_origins[i];
    return NULL;
}

/* Without keys, these two checks are all that keeps a web page from spending the user's money. */
static bool comes_from_here(const struct config *config, const struct http_head *head,
                            struct error *error) {
    struct span host = http_header(head, "host"), origin = http_header(head, "origin"), name;
    int port;
    if (host.at && !(url_split_host(host, &name, &port) && url_host_is_loopback(name)))
        return FAIL(error,
                    "The Host \"%.*s\" is not a loopback address. Without keys, pacer answers only "
                    "to localhost, 127.0.0.1 or [::1].",
                    SPAN_ARG(text_clip(host, 80)));
    struct url url;
    if (!origin.at || auth_cors_origin(config, head) ||
        (url_parse(origin, &url, error) && span_equal_nocase(url.authority, host)))
        return true;
    return FAIL(error, "The Origin \"%.*s\" is not allowed. To let it in, add it to cors.origins.",
                SPAN_ARG(text_clip(origin, 80)));
}

static struct span bearer_token(const struct http_head *head) {
    struct span value = http_header(head, "authorization");
    return span_starts_nocase(value, "Bearer ") ? span_trim(span_after(value, strlen("Bearer ")))
                                                : SPAN_NONE;
}

/* Only a file without keys can have such an upstream, to which a stored key would be sent on. */
static bool forwards_keys(const struct config *config) {
    for (size_t i = 0; config->open_access && i < config->upstream_count; i++)
        if (config->upstreams[i].forward_auth)
            return true;
    return false;
}

static const struct access_key *find_key(const struct auth *auth, struct span secret,
                                         struct arena *arena) {

    const struct access_key *key = key_index_find(auth->index, auth->config, secret, arena);
    return key && !forwards_keys(auth->config) ? key : config_key(auth->config, secret);
}

/* An SDK may fill a second header from the environment, so any one of them will do. */
const struct access_key *auth_identify(const struct auth *auth, const struct http_head *head,
                                       struct arena *arena) {
    if (auth_is_open(auth))
        return NULL;
    const struct access_key *key = find_key(auth, bearer_token(head), arena);
    if (!key)
        key = find_key(auth, http_header(head, "x-api-key"), arena);
    return key ? key : find_key(auth, http_header(head, "api-key"), arena);
}

const struct access_key *auth_key_with_id(const struct auth *auth, struct span id,
                                          struct arena *arena) {
    const struct config *config = auth->config;
    const struct access_key *key = key_index_find_id(auth->index, config, id, arena);
    for (size_t i = 0; !key && i < config->key_count; i++)
        if (span_is(id, config->keys[i].id))
            key = &config->keys[i];
    return key;
}

struct tenant_plan auth_plan(const struct auth *auth, struct span tenant, struct span named_tier) {
    const struct config *config = auth->config;
    const struct tenant *listed = config_tenant(config, tenant);
    struct tenant_plan plan = {named_tier.at ? *config_tier(config, named_tier)
                               : listed      ? *listed->tier
                                             : *config->default_tier,
                               .is_listed = listed != NULL};
    key_index_adjust_plan(auth->index, config, tenant, named_tier.at != NULL, &plan);
    return plan;
}

bool auth_is_admin(const struct config *config, const struct access_key *key) {
    return key ? key->admin : config->open_access;
}

static enum code describe_stranger(const struct http_head *head, struct error *error) {
    bool gave_one = bearer_token(head).len || http_header(head, "x-api-key").len ||
                    http_header(head, "api-key").len;
    error_format(error,
                 "%s. Send one of pacer's own keys, not a provider's, as \"Authorization: Bearer "
                 "KEY\" or in x-api-key.",
                 gave_one ? "The key is not known, has expired or was revoked"
                          : "The request has no key");
    return CODE_UNAUTHORIZED;
}

/* After these the key may be in a part of the head that was not read. */
static bool may_lack_headers(enum http_fault fault) {
    return fault == FAULT_MALFORMED || fault == FAULT_HEAD_TOO_LARGE || fault == FAULT_TOO_SLOW;
}

bool auth_admits(const struct auth *auth, const struct http_request *request, bool has_access,
                 struct api_error *api_error, struct error *error) {
    const struct config *config = auth->config;
    bool is_open = auth_is_open(auth);
    enum code code = CODE_FORBIDDEN;
    if (request->fault == FAULT_UNWANTED ||
        (!is_open && !has_access && !may_lack_headers(request->fault)))
        code = describe_stranger(request->head, error);
    else if (request->fault)
        code = describe_fault(&config->limits, request, error);
    else if (!is_open || comes_from_here(config, request->head, error))
        return true;
    *api_error = api_error_of(code, span_of(error->message));
    if (request->fault == FAULT_TOO_SLOW)
        api_error->status = 408;
    return false;
}
