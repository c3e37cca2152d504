#include "call/attempts/cloud.h"

#include <inttypes.h>

#include "call/call.h"
#include "core/api/cloud/claude.h"
#include "core/api/cloud/embedder.h"

/* The upstream's own go in place of the caller's, as they do in a head. */
static void add_betas(const struct call *call, const struct upstream *upstream, struct buf *out) {
    for (size_t i = 0; i < upstream->header_count; i++) {
        if (span_is_nocase(span_of(upstream->headers[i].name), "anthropic-beta")) {
            buf_add_text(out, upstream->headers[i].value);
            return;
        }
    }
    const struct http_head *head = call->http->head;
    for (size_t i = 0; i < head->header_count; i++)
        if (span_is(head->headers[i].name, "anthropic-beta"))
            claude_add_hosted_betas(out, head->headers[i].value);
}

static bool write_for_claude(const struct call *call, const struct target *target,
                             const struct jnode *json, struct buf *out, struct error *error) {
    const struct upstream *upstream = target->model->upstream;
    struct buf betas = buf_with_limit(out->limit);
    add_betas(call, upstream, &betas);
    struct claude_request request = {upstream->kind, json, buf_span(&betas),
                                     .counting = call->counting && target->candidate};
    bool done = claude_write(&request, out, error);
    out->failed |= betas.failed;
    buf_free(&betas);
    return done;
}

bool cloud_write_body(const struct call *call, const struct target *target, struct outgoing *draft,
                      struct span *parts, size_t *count, struct error *error) {
    const struct limits *limits = &call->config->limits;
    enum kind kind = target->model->upstream->kind;
    bool embeds = embedder_is_needed(kind, draft->api);
    if (!embeds && !claude_is_hosted(kind, draft->api))
        return true;
    size_t len = 0;
    for (size_t i = 0; i < *count; i++)
        len += parts[i].len;
    struct buf joined = buf_with_limit(len);
    struct buf body = buf_with_limit(2 * len + 8 * (size_t)limits->headers + MIB);
    for (size_t i = 0; i < *count; i++)
        buf_add(&joined, parts[i]);
    struct jdoc doc = {.max_depth = CONFIG_JSON_DEPTH_MAX, .skip_array_numbers = true};
    const struct jnode *json = joined.failed ? NULL : jdoc_scan(&doc, buf_span(&joined));
    bool done = json || FAIL(error, "the request is too large to translate");
    if (done && embeds) {
        done = (draft->embedder = embedder_new(kind, json, (size_t)limits->reply, error)) != NULL;
        buf_add(&body, done ? embedder_next_request(draft->embedder) : SPAN_NONE);
    } else if (done) {
        done = write_for_claude(call, target, json, &body, error);
    }
    jdoc_free(&doc);
    buf_free(&joined);
    buf_free(&draft->text);
    buf_free(&draft->source);
    draft->source = body;
    draft->edits |= embeds ? EDIT_BIT(EDIT_TRANSLATION) : 0;
    parts[0] = buf_span(&body);
    *count = 1;
    return done;
}

static struct embedder *embedder_of(const struct attempt *a) {
    return a->outgoing ? a->outgoing->embedder : NULL;
}

void cloud_take_head(struct attempt *a, const struct http_head *head) {
    struct embedder *embedder = embedder_of(a);
    if (embedder && !span_to_count(http_header(head, "x-amzn-bedrock-input-token-count"),
                                   &embedder->tokens_in_head))
        embedder->tokens_in_head = NONE;
}

static enum cloud_progress broken(struct error *why, const char *problem) {
    error_format(why, "%s", problem);
    return CLOUD_BROKEN;
}

static enum cloud_progress take_vectors(struct attempt *a, struct embedder *embedder,
                                        const struct jnode *json, struct error *why) {
    if (!embedder_take_reply(embedder, json))
        return broken(why, "its reply has no vectors");
    if (embedder->reply.failed)
        return broken(why, "its vectors are over limits.reply");
    struct span next = embedder_next_request(embedder);
    if (next.at) {
        a->reply.usage.input = embedder->tokens; /* they are billed, even if the next one fails */
        struct buf body = buf_with_limit(next.len);
        buf_add(&body, next);
        buf_clear(&a->held);
        buf_clear(&a->headers);
        fetch_close(&a->fetch);
        a->outgoing = outgoing_with_body(a->call, &a->target, a->outgoing, &body);
        return a->outgoing ? CLOUD_ASKS_MORE : broken(why, "pacer is out of memory");
    }
    if (!embedder_finish(embedder, a->input_tokens))
        return broken(why, "its reply has not one vector for each input");
    a->reply.usage.estimated = embedder->tokens == NONE;
    buf_free(&a->held);
    a->held = buf_take(&embedder->reply);
    return a->held.failed ? broken(why, "its vectors are over limits.reply") : CLOUD_ANSWERED;
}

enum cloud_progress cloud_take_whole(struct attempt *a, struct error *why) {
    bool counts = a->call->counting && a->api == API_MESSAGES;
    if (!embedder_of(a) && !(counts && a->model->upstream->kind == KIND_BEDROCK))
        return CLOUD_ANSWERED;
    const struct jnode *json = jdoc_scan(&a->call->worker->reply_doc, buf_span(&a->held));
    if (embedder_of(a))
        return take_vectors(a, embedder_of(a), json, why);
    int64_t tokens = jnode_count(jnode_get(json, "inputTokens"));
    if (tokens != NONE) {
        buf_clear(&a->held);
        buf_printf(&a->held, "{\"input_tokens\":%" PRId64 "}", tokens);
    }
    return CLOUD_ANSWERED;
}
