#include "services/upstream/provider.h"

#include "core/api/codec.h"
#include "lib/net/http/fetch.h"
#include "services/upstream/upstream_headers.h"

static enum api any_served(const struct upstream *upstream, enum api client) {
    return codec_upstream_api(client, upstream->apis);
}

static void under_base_url(struct buf *head, const struct upstream_request *r) {
    fetch_add_request_line(head, r->page ? r->page : r->upstream->replicas[r->replica], r->method,
                           r->path, r->query);
}

static void sign_with_key(struct buf *head, const struct upstream_request *r) {
    const char *header = kind_traits[r->upstream->kind].key_header;
    upstream_headers_add_default(head, r->upstream, header,
                                 strcmp(header, "authorization") == 0 ? "Bearer " : "",
                                 r->upstream->api_key);
}

/* A server that only resembles Anthropic's may read either header. */
static void sign_generic(struct buf *head, const struct upstream_request *r) {
    if (r->api == API_MESSAGES)
        upstream_headers_add_default(head, r->upstream, "x-api-key", "", r->upstream->api_key);
    sign_with_key(head, r);
}

static const struct provider providers[] = {
    [KIND_GENERIC] = {any_served, under_base_url, sign_generic, .may_refuse_usage = true,
                      .free_cache_reads = API_BIT(API_MESSAGES)},
    [KIND_OPENAI] = {any_served, under_base_url, sign_with_key, .takes_cache_key = true,
                     .takes_max_completion_tokens = true},
    [KIND_AZURE] = {any_served, under_base_url, sign_with_key, .takes_cache_key = true,
                    .takes_max_completion_tokens = true},
    [KIND_ANTHROPIC] = {any_served, under_base_url, sign_with_key, .own_api = API_MESSAGES,
                        .takes_cache_marks = true, .free_cache_reads = ~0U},
    [KIND_VLLM] = {any_served, under_base_url, sign_with_key, .takes_cache_salt = true},
    [KIND_SGLANG] = {any_served, under_base_url, sign_with_key, .takes_cache_salt = true},
    [KIND_LLAMACPP] = {any_served, under_base_url, .sign = sign_with_key},
    [KIND_OLLAMA] = {any_served, under_base_url, .sign = sign_with_key},
    [KIND_TGI] = {any_served, under_base_url, .sign = sign_with_key},
};
_Static_assert(COUNT(providers) == KIND_COUNT, "each kind of upstream needs a row");

const struct provider *provider_of(const struct upstream *upstream) {
    return &providers[upstream->kind];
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
    if (is_own)
        provider_of(upstream)->sign(head, r);
    buf_add_text(head, "\r\n");
}
