/* Checks the keys of a section against each other, and derives the fields that no key fills. */
#include <openssl/evp.h>

#include "core/config/models.h"
#include "core/config/sections.h"

struct url checked_url(const char *text) {
    struct url url;
    struct error error;
    bool valid = url_parse(span_of(text), &url, &error);
    INVARIANT(valid);
    return url;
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
    struct span path = checked_url(webhook->url).path;
    webhook->final_slashes = (struct span){path.at + path.len, strspn(path.at + path.len, "/")};
    webhook->origin = origin_new(webhook->url, NULL, reader->error);
    return webhook->origin || REFUSE_KEY(reader, map, "url", "%s", reader->error->message);
}

bool check_converses(struct reader *reader, const struct node *map, const char *key,
                     const struct model *model, const char *task) {
    return !model || model_serves(model, API_CHAT) ||
           REFUSE_KEY(reader, map, key,
                      "model \"%s\" cannot %s, as upstream \"%s\" does not serve it in chat, or in "
                      "an API that chat translates to",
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
    return !model || model_serves(model, API_EMBEDDINGS) ||
           REFUSE_KEY(reader, map, "model",
                      "model \"%s\" cannot embed, as upstream \"%s\" does not serve embeddings",
                      model->name, model->upstream->name);
}

bool finish_workflow(struct reader *reader, const struct node *map, void *target) {
    struct workflow *workflow = target;
    workflow->in_file = map->line > 0;
    workflow->sets_deadline = !node_is_blank(tree_get(map, "max_total_ms"));
    return fingerprint_budget(reader, map, &workflow->fingerprints) &&
           finish_experiment(reader, map, workflow) && check_rules(reader, map, workflow) &&
           check_weights(reader, map, workflow) && check_priced(reader, map, workflow);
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
