#include "services/upstream/upstream_headers.h"

#include "core/api/cloud/claude.h"
#include "core/config/environment.h"

static bool is_among(struct span name, const struct span *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (span_equal(name, names[i]))
            return true;
    return false;
}

#define NAME(literal)                                                                              \
    { literal, sizeof(literal) - 1 }

static const struct span always_forwarded[] = {
    NAME("content-type"),      NAME("accept"),         NAME("user-agent"), NAME("content-encoding"),
    NAME("anthropic-version"), NAME("anthropic-beta"), NAME("openai-beta")};
static const struct span accounts[] = {NAME("openai-organization"), NAME("openai-project")};
static const struct span request_ids[] = {NAME("x-request-id"), NAME("request-id"),
                                          NAME("apim-request-id"), NAME("x-amzn-requestid")};
static const struct span never_relayed[] = {
    NAME("connection"),        NAME("keep-alive"),
    NAME("transfer-encoding"), NAME("content-length"),
    NAME("content-encoding"),  NAME("set-cookie"),
    NAME("trailer"),           NAME("upgrade"),
    NAME("alt-svc"),           NAME("strict-transport-security"),
    NAME("proxy-authenticate")};

static bool is_configured(const struct upstream *upstream, struct span name) {
    for (size_t i = 0; i < upstream->header_count; i++)
        if (span_is_nocase(name, upstream->headers[i].name))
            return true;
    return false;
}

static bool is_forwarded(const struct upstream *upstream, struct span name) {
    bool wanted =
        is_among(name, always_forwarded, COUNT(always_forwarded)) ||
        (upstream->forward_auth &&
         (header_carries_key(name) || is_among(name, accounts, COUNT(accounts)))) ||
        span_index(name, upstream->forward_headers, upstream->forward_header_count) != NONE;
    return wanted && !is_configured(upstream, name);
}

bool upstream_headers_can_matter(const struct upstream *upstream, struct span name) {
    static const struct span neutral[] = {NAME("content-type"), NAME("accept"), NAME("user-agent")};
    if (is_among(name, neutral, COUNT(neutral)))
        return span_index(name, upstream->forward_headers, upstream->forward_header_count) != NONE;
    return is_forwarded(upstream, name);
}

void upstream_headers_add_default(struct buf *out, const struct upstream *upstream,
                                  const char *name, const char *prefix, const char *value) {
    if (!value || is_configured(upstream, span_of(name)))
        return;
    const char *const pieces[] = {name, ": ", prefix, value, "\r\n"};
    for (size_t i = 0; i < COUNT(pieces); i++)
        buf_add_text(out, pieces[i]);
}

bool upstream_headers_move_key(const struct upstream_request *request) {
    const struct upstream *upstream = request->upstream;
    if (!upstream->forward_auth || !request->caller || !request->model.at)
        return false;
    bool wants_bearer = request->api != API_MESSAGES && upstream->kind != KIND_AZURE;
    return kind_is_cloud(upstream->kind) ||
           (wants_bearer && !http_header(request->caller, "authorization").at &&
            http_header(request->caller, "anthropic-version").at);
}

/* A cloud's routes have the version in the body, and Bedrock's the betas too. It reads Accept as
 * the format that the model is to write. */
static bool is_foreign(const struct upstream_request *request, struct span name) {
    if (span_is(name, "anthropic-beta"))
        return request->api != API_MESSAGES || request->upstream->kind == KIND_BEDROCK;
    return !span_is(name, "user-agent") &&
           is_among(name, always_forwarded, COUNT(always_forwarded));
}

static void add_hosted_betas(struct buf *out, struct http_header header) {
    struct buf betas = buf_with_limit(out->limit);
    claude_add_hosted_betas(&betas, header.value);
    if (betas.len)
        http_add_header(out, header.name, buf_span(&betas));
    out->failed |= betas.failed;
    buf_free(&betas);
}

/* A gateway can see a loop only if the others in it pass its name on. */
static bool names_a_gateway(struct http_header header) {
    return span_is(header.name, "via") && span_contains(header.value, VIA_PREFIX);
}

void upstream_headers_add_own(struct buf *out, const struct upstream_request *request) {
    static const struct http_head nobody;
    const struct http_head *caller = request->caller ? request->caller : &nobody;
    const struct upstream *upstream = request->upstream;
    bool is_cloud = kind_is_cloud(upstream->kind) && request->model.at;
    bool moves_key = upstream_headers_move_key(request);
    for (size_t i = 0; i < caller->header_count; i++) {
        struct span name = caller->headers[i].name;
        if (!(is_forwarded(upstream, name) || names_a_gateway(caller->headers[i])) ||
            (is_cloud && is_foreign(request, name)) || (moves_key && header_carries_key(name)))
            continue;
        if (is_cloud && span_is(name, "anthropic-beta"))
            add_hosted_betas(out, caller->headers[i]);
        else
            http_add_header(out, name, caller->headers[i].value);
    }
    for (size_t i = 0; i < upstream->header_count; i++)
        http_add_header(out, span_of(upstream->headers[i].name),
                        span_of(upstream->headers[i].value));
    if (request->is_json && (is_cloud || !http_header(caller, "content-type").at))
        upstream_headers_add_default(out, upstream, "content-type", "", "application/json");
    if (request->api == API_MESSAGES && !is_cloud && !http_header(caller, "anthropic-version").at)
        upstream_headers_add_default(out, upstream, "anthropic-version", "", "2023-06-01");
}

struct span upstream_headers_request_id(const struct http_head *reply) {
    struct span id = SPAN_NONE;
    for (size_t i = 0; i < COUNT(request_ids) && !id.at; i++)
        id = http_header(reply, request_ids[i].at);
    return id;
}

void upstream_headers_add_reply(struct buf *out, const struct http_head *reply) {
    for (size_t i = 0; i < reply->header_count; i++) {
        struct span name = reply->headers[i].name;
        if (is_among(name, request_ids, COUNT(request_ids)) || span_starts(name, "x-ratelimit-") ||
            span_starts(name, "anthropic-ratelimit-") || span_starts(name, "retry-after"))
            http_add_header(out, name, reply->headers[i].value);
    }
}

void upstream_headers_add_relayed(struct buf *out, const struct http_head *reply) {
    for (size_t i = 0; i < reply->header_count; i++) {
        struct span name = reply->headers[i].name;
        if (!is_among(name, never_relayed, COUNT(never_relayed)) &&
            !span_starts(name, "access-control-") && !span_starts(name, "x-pacer-"))
            http_add_header(out, name, reply->headers[i].value);
    }
}
