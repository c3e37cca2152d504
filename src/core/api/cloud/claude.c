#include "core/api/cloud/claude.h"

#include "core/api/answer/writing.h"
#include "lib/base/base64.h"
#include "lib/json/write.h"

enum { BLOCK_DEPTH_MAX = 3 }; /* messages, their blocks, and those of a tool's result */

/* One such beta fails the whole request, and Claude Code sends several with every call. From
 * LiteLLM's table of betas, and bug reports. */
static const struct {
    const char *start, *stand_in;
} refused_betas[] = {
    {"advanced-tool-use-", "tool-search-tool-2025-10-19"},
    {"prompt-caching-scope-", NULL},
    {"redact-thinking-", NULL},
    {"oauth-", NULL},
    {"advisor-tool-", NULL},
    {"code-execution-", NULL},
    {"fast-mode-", NULL},
    {"files-api-", NULL},
    {"skills-", NULL},
    {"web-fetch-", NULL},
};

void claude_add_hosted_betas(struct buf *out, struct span betas) {
    while (betas.len) {
        struct span name = span_trim(span_cut(&betas, ','));
        for (size_t i = 0; i < COUNT(refused_betas); i++)
            if (span_starts(name, refused_betas[i].start))
                name = span_of(refused_betas[i].stand_in);
        buf_add_text(out, name.len && out->len ? "," : "");
        buf_add(out, name);
    }
}

/* Neither cloud fetches a URL, or has Anthropic's files. */
static bool has_remote_source(const struct jnode *list, int depth) {
    JNODE_EACH(item, list)
        if (is_one_of(jnode_get(jnode_get(item, "source"), "type"), NAMES("url", "file")) ||
            (depth > 1 && has_remote_source(jnode_get(item, "content"), depth - 1)))
            return true;
    return false;
}

static bool check(const struct claude_request *r, struct error *error) {
    const char *cloud = r->kind == KIND_VERTEX ? "Vertex" : "Bedrock";
    JNODE_EACH_KEY(key, r->body) {
        const struct jnode *value = jnode_value(key);
        if (is_one_of(key, NAMES("inference_geo", "container", "mcp_servers")) &&
            !is_empty(value) && !jnode_is(value, "global"))
            return FAIL(error, "Claude on %s does not take \"%.*s\"", cloud,
                        SPAN_ARG(jnode_inner(key)));
    }
    return !has_remote_source(jnode_get(r->body, "messages"), BLOCK_DEPTH_MAX) ||
           FAIL(error, "Claude on %s takes no \"source\" that is a URL or a file's id", cloud);
}

static const struct jnode *last_of(const struct jnode *list) {
    const struct jnode *last = NULL;
    JNODE_EACH(element, list)
        last = element;
    return last;
}

/* Neither takes a cache mark for the whole request, so it goes on the last block. */
static void add_messages(struct buf *out, const struct jnode *messages, const struct jnode *mark) {
    const struct jnode *content = jnode_get(last_of(messages), "content"),
                       *block = last_of(content);
    bool is_text = jnode_inner(content).len > 0;
    bool takes_mark = jnode_get(block, "type") && !jnode_get(block, "cache_control") &&
                      !span_ends(jnode_inner(jnode_get(block, "type")), "thinking");
    if (!jnode_is_set(mark) || !(is_text || takes_mark)) {
        add_member(out, "messages", messages);
        return;
    }
    const char *mark_at = is_text ? content->at + content->len : block->at + block->len - 1;
    add_key(out, "messages");
    buf_add(out, span_between(messages->at, content->at));
    buf_add_text(out, is_text ? "[{\"type\":\"text\",\"text\":" : "");
    buf_add(out, span_between(content->at, mark_at));
    add_member(out, "cache_control", mark);
    buf_add_text(out, is_text ? "}]" : "");
    buf_add(out, span_between(mark_at, messages->at + messages->len));
}

static void add_betas(struct buf *out, struct span betas, const struct jnode *own) {
    if (!span_trim(betas).len && !jnode_first(own))
        return;
    add_fixed(out, "'anthropic_beta':[");
    buf_add(out, jnode_first(own) ? inside_of(own) : SPAN_NONE);
    while (betas.len) {
        struct span name = span_trim(span_cut(&betas, ','));
        if (name.len) {
            add_comma(out);
            jwrite_string(out, name);
        }
    }
    buf_add_char(out, ']');
}

/* The URL names the model, but for Vertex's count. On Bedrock it also asks for the stream. */
static bool is_copied(const struct claude_request *r, const struct jnode *key) {
    if (jnode_is(key, "model"))
        return r->kind == KIND_VERTEX && r->counting;
    if (jnode_is(key, "stream") || jnode_is(key, "anthropic_beta"))
        return r->kind == KIND_VERTEX;
    return !is_one_of(key, NAMES("messages", "cache_control", "anthropic_version", "service_tier",
                                 "inference_geo", "container", "mcp_servers"));
}

/* Leaves it open. */
static void add_body(const struct claude_request *r, struct buf *out) {
    buf_add_text(out, r->kind == KIND_VERTEX ? "{\"anthropic_version\":\"vertex-2023-10-16\""
                                             : "{\"anthropic_version\":\"bedrock-2023-05-31\"");
    if (r->kind == KIND_BEDROCK)
        add_betas(out, r->betas, jnode_get(r->body, "anthropic_beta"));
    JNODE_EACH_KEY(key, r->body) {
        if (is_copied(r, key)) {
            buf_add_char(out, ',');
            buf_add(out, span_between(key->at, jnode_value(key)->at + jnode_value(key)->len));
        }
    }
    add_messages(out, jnode_get(r->body, "messages"), jnode_get(r->body, "cache_control"));
}

/* Bedrock counts only a body that it would run, so that needs a cap above any thinking budget. */
static void add_bedrock_count(const struct claude_request *r, struct buf *out) {
    struct buf body = buf_with_limit(out->limit);
    add_body(r, &body);
    if (!jnode_get(r->body, "max_tokens")) {
        add_key(&body, "max_tokens");
        buf_add_int(
            &body,
            MAX(jnode_count(jnode_get(jnode_get(r->body, "thinking"), "budget_tokens")), 0) + 1);
    }
    buf_add_char(&body, '}');
    buf_add_text(out, "{\"input\":{\"invokeModel\":{\"body\":\"");
    base64_add_encoded(out, buf_span(&body));
    buf_add_text(out, "\"}}");
    out->failed |= body.failed;
    buf_free(&body);
}

bool claude_write(const struct claude_request *request, struct buf *out, struct error *error) {
    if (!check(request, error))
        return false;
    if (request->counting && request->kind == KIND_BEDROCK)
        add_bedrock_count(request, out);
    else
        add_body(request, out);
    buf_add_char(out, '}');
    return true;
}
