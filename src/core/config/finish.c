/* Checks the keys of a section against each other, and derives the fields that no key fills. */
#include <openssl/evp.h>

#include "core/config/sections.h"

static struct url parsed(const char *checked_url) {
    struct url url;
    struct error error;
    bool valid = url_parse(span_of(checked_url), &url, &error);
    INVARIANT(valid);
    return url;
}

enum { HOST_MAX = 256 };

static struct span lowered_host(const char *url, char lowered[HOST_MAX]) {
    return span_lower(span_head(parsed(url).host, HOST_MAX), lowered);
}

static enum kind kind_of_url(const char *url) {
    char host[HOST_MAX];
    enum kind kind = kind_of_host(lowered_host(url, host));
    bool is_claude = kind == KIND_AZURE && span_starts(parsed(url).path, "/anthropic");
    return is_claude ? KIND_ANTHROPIC : kind;
}

static bool infer_kind(struct reader *reader, const struct node *map, struct upstream *upstream) {
    if (!node_is_blank(tree_get(map, "kind")))
        return true;
    upstream->kind = kind_of_url(upstream->urls[0]);
    for (size_t i = 1; i < upstream->url_count; i++)
        if (kind_of_url(upstream->urls[i]) != upstream->kind)
            return REFUSE_KEY(reader, map, "url",
                              "these look like different kinds of server; give each its own "
                              "upstream, or set \"kind\"");
    return true;
}

static void add_base_url(struct buf *out, const char *text, enum kind kind) {
    struct url url = parsed(text);
    buf_printf(out, "%.*s", (int)(url.authority.at + url.authority.len - text), text);
    buf_add(out, url.path.len ? url.path : span_of(kind == KIND_AZURE ? "/openai/v1" : "/v1"));
    if (url.query.len)
        buf_printf(out, "?%.*s", SPAN_ARG(url.query));
}

static bool make_replicas(struct reader *reader, const struct node *map,
                          struct upstream *upstream) {
    upstream->replicas = arena_array(reader->memory, upstream->url_count, sizeof(struct origin *));
    for (size_t i = 0; i < upstream->url_count; i++) {
        buf_clear(&reader->text);
        add_base_url(&reader->text, upstream->urls[i], upstream->kind);
        const char *url = buf_text(&reader->text);
        if (!upstream->replicas || reader->text.failed)
            return REFUSE_FULL(reader, map);
        struct origin *origin = origin_new(url, upstream->ca_file, reader->error);
        if (!origin)
            return REFUSE(reader, map, "%s", reader->error->message);
        upstream->replicas[upstream->replica_count++] = origin;
    }
    return true;
}

/* The key that sends the header `name` too, or NULL. */
static const char *rival_key(const struct upstream *upstream, struct span name) {
    if (upstream->api_key && span_is_nocase(name, kind_traits[upstream->kind].key_header))
        return "api_key";
    if (upstream->forward_auth && header_carries_key(name))
        return "forward_auth";
    if (span_index_nocase(name, upstream->forward_headers, upstream->forward_header_count) != NONE)
        return "forward_headers";
    return NULL;
}

static bool make_metrics_origins(struct reader *reader, const struct node *map,
                                 struct upstream *upstream) {
    struct endpoints *metrics = &upstream->metrics;
    bool is_off = metrics->count
                      ? metrics->count == 1 && strcmp(metrics->urls[0], "off") == 0
                      : !kind_traits[upstream->kind].is_engine || upstream->kind == KIND_OLLAMA;
    if (!is_off && metrics->count && metrics->count != upstream->url_count)
        return REFUSE_KEY(reader, map, "metrics_url",
                          "give one URL for each of the %zu replicas, or off", upstream->url_count);
    metrics->count = is_off ? 0 : upstream->url_count;
    metrics->origins = arena_array(reader->memory, upstream->url_count, sizeof(struct origin *));
    for (size_t i = 0; i < metrics->count; i++) {
        const char *base = upstream->urls[i];
        struct url url = parsed(base);
        buf_clear(&reader->text);
        buf_printf(&reader->text, "%.*s/metrics",
                   (int)(url.authority.at + url.authority.len - base), base);
        const char *page = metrics->urls ? metrics->urls[i] : buf_text(&reader->text);
        if (!metrics->origins || reader->text.failed)
            return REFUSE_FULL(reader, map);
        if (!(metrics->origins[i] = origin_new(page, upstream->ca_file, reader->error)))
            return REFUSE_KEY(reader, map, "metrics_url", "%s", reader->error->message);
    }
    return true;
}

bool finish_upstream(struct reader *reader, const struct node *map, void *target) {
    struct upstream *upstream = target;
    if (upstream->api_key && upstream->forward_auth)
        return REFUSE_KEY(reader, map, "forward_auth",
                          "it sends the caller's key, and api_key sends pacer's; keep one of them");
    if (!infer_kind(reader, map, upstream) ||
        !fingerprint_keys(reader, map, &upstream->fingerprint))
        return false;
    char host[HOST_MAX];
    finish_provider(upstream, lowered_host(upstream->urls[0], host));
    if (upstream->concurrency == NONE)
        upstream->concurrency =
            kind_traits[upstream->kind].is_engine ? CONCURRENCY_AUTO : CONCURRENCY_UNLIMITED;
    if (!upstream->apis)
        upstream->apis = kind_traits[upstream->kind].apis;
    for (size_t i = 0; i < upstream->header_count; i++) {
        const char *name = upstream->headers[i].name, *rival = rival_key(upstream, span_of(name));
        if (rival)
            return REFUSE_KEY(reader, map, "headers", "%s sends \"%s\" too; keep one of them",
                              rival, name);
    }
    return make_replicas(reader, map, upstream) && make_metrics_origins(reader, map, upstream);
}

/* Absent unless it is base64, whose padding may be left out. */
static struct span decode_key(struct reader *reader, struct span encoded) {
    while (span_ends(encoded, "="))
        encoded.len--;
    if (encoded.len % 4 == 1 || !span_is_word(encoded, "+/"))
        return SPAN_NONE;
    struct buf *padded = &reader->text;
    buf_clear(padded);
    buf_printf(padded, "%.*s%.*s", SPAN_ARG(encoded), (int)(-encoded.len % 4), "==");
    char *key = arena_alloc(reader->memory, padded->len);
    if (!key || padded->failed ||
        EVP_DecodeBlock((unsigned char *)key, (unsigned char *)padded->data, (int)padded->len) < 0)
        return SPAN_NONE;
    return (struct span){key, encoded.len * 3 / 4};
}

bool finish_webhook(struct reader *reader, const struct node *map, void *target) {
    struct webhook *webhook = target;
    struct span secret = span_of(webhook->secret), prefix = SPAN("whsec_");
    if (!secret.at && webhook->format == WEBHOOK_JSON)
        return REFUSE(
            reader, map,
            "the key \"secret\" is missing; make one with: echo whsec_$(openssl rand -base64 32)");
    webhook->signing_key = span_starts(secret, prefix.at)
                               ? decode_key(reader, span_after(secret, prefix.len))
                               : secret;
    if (secret.at && !webhook->signing_key.at)
        return REFUSE_KEY(reader, map, "secret", "expected base64 after whsec_");
    struct span path = parsed(webhook->url).path;
    webhook->final_slashes = (struct span){path.at + path.len, strspn(path.at + path.len, "/")};
    webhook->origin = origin_new(webhook->url, NULL, reader->error);
    return webhook->origin || REFUSE_KEY(reader, map, "url", "%s", reader->error->message);
}

static bool check_converses(struct reader *reader, const struct node *map, const char *key,
                            const struct model *model, const char *task) {
    return !model || (model->upstream->apis & (API_BIT(API_CHAT) | API_BIT(API_MESSAGES))) ||
           REFUSE_KEY(reader, map, key,
                      "model \"%s\" cannot %s, as upstream \"%s\" serves neither chat nor messages",
                      model->name, task, model->upstream->name);
}

bool finish_classify(struct reader *reader, const struct node *map, void *target) {
    return check_converses(reader, map, "model", ((struct classify *)target)->model, "classify");
}

bool finish_context(struct reader *reader, const struct node *map, void *target) {
    return check_converses(reader, map, "summarize_with",
                           ((struct context_settings *)target)->summarize_with, "summarize");
}

bool finish_similar(struct reader *reader, const struct node *map, void *target) {
    const struct model *model = ((struct similar *)target)->model;
    return !model || (model->upstream->apis & API_BIT(API_EMBEDDINGS)) ||
           REFUSE_KEY(reader, map, "model",
                      "model \"%s\" cannot embed, as upstream \"%s\" does not serve embeddings",
                      model->name, model->upstream->name);
}

bool finish_workflow(struct reader *reader, const struct node *map, void *target) {
    struct workflow *workflow = target;
    workflow->in_file = map->line > 0;
    workflow->sets_deadline = !node_is_blank(tree_get(map, "max_total_ms"));
    return fingerprint_budget(reader, map, &workflow->fingerprints) &&
           check_rules(reader, map, workflow) && check_priced(reader, map, workflow);
}

static bool finish_listener(struct reader *reader, const struct node *map, struct config *config) {
    struct span host;
    bool valid = url_split_host(span_of(config->listen), &host, &config->listen_port);
    INVARIANT(valid);
    if (!url_host_is_loopback(host) && !config->key_count)
        return REFUSE_KEY(reader, map, "listen",
                          "%s is not a loopback address. Without \"keys\", anyone who could reach "
                          "it could spend your API keys; add some, or use 127.0.0.1:%d",
                          config->listen, config->listen_port);
    config->listen_host = arena_copy(reader->memory, host).at;
    if (!config->listen_host)
        return REFUSE_FULL(reader, map);
    if (!config->tls_files.cert)
        return true;
    config->tls = tls_for_server(config->tls_files.cert, config->tls_files.key, reader->error);
    return config->tls || REFUSE_KEY(reader, map, "tls", "%s", reader->error->message);
}

bool finish_config(struct reader *reader, const struct node *map, void *target) {
    struct config *config = target;
    if (config->upstream_count == 0)
        return REFUSE(
            reader, map,
            "the file defines no upstreams; add one under \"upstreams\", or give --upstream URL");
    config->default_workflow =
        names_find(&reader->collections[COLLECTION_WORKFLOWS], SPAN("default"));
    return finish_models(reader, map, config) && finish_callers(reader, map, config) &&
           check_spend_priced(reader, map, config) && finish_listener(reader, map, config);
}
