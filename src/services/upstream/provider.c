#include "services/upstream/provider.h"

#include "lib/net/http/fetch.h"
#include "services/upstream/cloud_urls.h"
#include "services/upstream/upstream_headers.h"

static void under_base_url(struct buf *head, const struct upstream_request *r) {
    fetch_add_request_line(head, r->page ? r->page : r->upstream->replicas[r->replica], r->method,
                           r->path, r->query);
}

static const struct provider providers[] = {
    [KIND_GENERIC] = {under_base_url, .may_refuse_usage = true,
                      .free_cache_reads = API_BIT(API_MESSAGES)},
    [KIND_OPENAI] = {under_base_url, .takes_cache_key = true, .takes_max_completion_tokens = true},
    [KIND_AZURE] = {azure_write_url, .takes_cache_key = true, .takes_max_completion_tokens = true},
    [KIND_ANTHROPIC] = {under_base_url, .own_api = API_MESSAGES, .free_cache_reads = ~0U},
    [KIND_VLLM] = {under_base_url, .takes_cache_salt = true},
    [KIND_SGLANG] = {under_base_url, .takes_cache_salt = true},
    [KIND_LLAMACPP] = {.write_url = under_base_url},
    [KIND_OLLAMA] = {.write_url = under_base_url},
    [KIND_TGI] = {.write_url = under_base_url},
    [KIND_GEMINI] = {gemini_write_url, .own_api = API_GEMINI},
    [KIND_VERTEX] = {vertex_write_url, .own_api = API_GEMINI},
    [KIND_BEDROCK] = {bedrock_write_url, .own_api = API_CONVERSE},
};
_Static_assert(COUNT(providers) == KIND_COUNT, "each kind of upstream needs a row");

const struct provider *provider_of(const struct upstream *upstream) {
    return &providers[upstream->kind];
}

bool provider_takes_cache_marks(const struct model *model) {
    enum kind kind = model->upstream->kind;
    return kind == KIND_ANTHROPIC ||
           ((kind == KIND_AZURE || kind_is_cloud(kind)) && model->apis == API_BIT(API_MESSAGES));
}

static bool is_access_token(struct span key) {
    return span_starts(key, "eyJ") || span_starts(key, "ya29.");
}

/* Whether it goes in Authorization, although the kind has a header of its own for keys. */
static bool is_bearer(const struct upstream *upstream, const struct replica_settings *replica,
                      enum api api, struct span key) {
    enum credential_source source = replica->credential.source;
    if (source > CREDENTIAL_COMMAND)
        return true;
    switch (upstream->kind) {
    case KIND_VERTEX:
        return !span_starts(key, "AIza") && !span_starts(key, "AQ.") &&
               (replica->project || source == CREDENTIAL_COMMAND);
    case KIND_GEMINI:
        return api == API_CHAT || is_access_token(key);
    case KIND_AZURE:
        return source == CREDENTIAL_COMMAND ||
               (source == CREDENTIAL_KEY_FILE && is_access_token(key));
    default:
        return source != CREDENTIAL_KEY && (is_access_token(key) || span_starts(key, "sk-ant-oat"));
    }
}

void provider_add_key(struct buf *head, const struct upstream *upstream, size_t replica,
                      enum api api, const char *key) {
    enum kind kind = upstream->kind;
    const char *header = kind_traits[kind].key_header;
    bool as_bearer = strcmp(header, "authorization") == 0 ||
                     is_bearer(upstream, &upstream->settings[replica], api, span_of(key));
    /* Claude on Azure, and a server that only resembles Anthropic's, may read either header. */
    if (api == API_MESSAGES && (kind == KIND_GENERIC || (kind == KIND_AZURE && !as_bearer)))
        upstream_headers_add_default(head, upstream, "x-api-key", "", key);
    upstream_headers_add_default(head, upstream, as_bearer ? "authorization" : header,
                                 as_bearer ? "Bearer " : "", key);
}

/* A caller's SDK puts its key where its own provider wants it. */
static void add_callers_key(struct buf *head, const struct upstream_request *r) {
    struct buf key = buf_with_limit(head->limit);
    for (size_t i = 0; r->caller && i < r->caller->header_count && !key.len; i++) {
        struct span value = r->caller->headers[i].value;
        if (header_carries_key(r->caller->headers[i].name))
            buf_add(&key, span_after(value,
                                     span_starts_nocase(value, "Bearer ") ? strlen("Bearer ") : 0));
    }
    if (key.len)
        provider_add_key(head, r->upstream, r->replica, r->api, buf_text(&key));
    head->failed |= key.failed;
    buf_free(&key);
}

void provider_write_head(struct buf *head, const struct upstream_request *r) {
    const struct upstream *upstream = r->upstream;
    /* An engine may want its key for its metrics too, but no other server may see it. */
    bool is_own =
        !r->page || span_equal(r->page->pool_key, upstream->replicas[r->replica]->pool_key);
    provider_of(upstream)->write_url(head, r);
    if (is_own)
        upstream_headers_add_own(head, r);
    buf_add(head, span_of(r->headers));
    if (r->part_count) {
        size_t len = 0;
        for (size_t i = 0; i < r->part_count; i++)
            len += r->body[i].len;
        buf_add_text(head, "content-length: ");
        buf_add_int(head, (int64_t)len);
        buf_add_text(head, "\r\n");
    }
    const char *key = upstream->settings[r->replica].credential.api_key;
    if (is_own && key)
        provider_add_key(head, upstream, r->replica, r->api, key);
    else if (is_own && upstream_headers_move_key(r))
        add_callers_key(head, r);
    buf_add_text(head, "\r\n");
}
