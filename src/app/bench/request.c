#include "app/bench/request.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "app/bench/prompts.h"
#include "app/bench/words.h"
#include "core/tokens/estimate.h"
#include "core/trace/prompt_blocks.h"
#include "lib/json/node.h"
#include "lib/json/write.h"
#include "lib/net/http/fetch.h"

struct body {
    struct buf *out;
    const struct order *order;
    struct text_seed text_seed;
    const struct jnode *extra;
};

static bool is_in_extra(const struct body *body, const char *name) {
    return body->extra && jnode_get(body->extra, name);
}

/* Starts a member, unless extra_body has its own of that name. */
static bool begin(struct body *body, const char *name) {
    if (is_in_extra(body, name))
        return false;
    buf_printf(body->out, "%c\"%s\":", body->out->len ? ',' : '{', name);
    return true;
}

/* Two prompts part somewhere between their last equal mark and the next, so each mark's words reach
 * halfway to the next. Returns how many words it added, which is at most `most`. */
static int64_t add_marked_words(struct body *body, enum language language, int64_t most) {
    const struct shape *shape = &body->order->shape;
    struct prompt_block blocks[PROMPT_MARKS_MAX];
    size_t count = prompt_blocks_of(
        &(struct trace){.prompt_marks = shape->marks, .prompt_bytes = INT64_MAX}, 0, blocks);
    int64_t added = 0, mark = 0;
    for (size_t i = 0; i < count; i++) {
        mark = prompt_mark_after(mark);
        double end_bytes = (double)(mark + prompt_mark_after(mark)) / 2;
        int64_t end = (int64_t)fmin(end_bytes * shape->tokens_per_byte, (double)most);
        words_add(body->out, language, end - added, body->text_seed.salt ^ blocks[i].id);
        added = end;
    }
    return added;
}

static void add_synthetic_text(struct body *body) {
    const struct bench_group *g = body->order->group;
    const struct shape *shape = &body->order->shape;
    enum language language = g->lang == NONE ? LANGUAGE_ENGLISH : (enum language)g->lang;
    uint64_t salt = body->text_seed.salt;
    int64_t shared = MIN(MAX(g->prefix_tokens, 0), shape->input_tokens);
    int64_t left = shape->input_tokens - shared;
    words_add(body->out, language, shared, salt ^ span_hash(span_of(g->name)));
    for (size_t i = 0; i < shape->block_count; i++) {
        int64_t count = MIN(left, g->trace_block_tokens);
        words_add(body->out, language, count, salt ^ shape->blocks[i]);
        left -= count;
    }
    if (shape->marks.len) /* the end is always new, or a response cache would answer */
        left -= add_marked_words(body, language, MAX(left - WORDS_OF_SERIAL, 0));
    words_add_unique(body->out, language, left, (salt >> 1) + body->text_seed.serial);
}

static void add_text(struct body *body) {
    buf_add_char(body->out, '"');
    if (body->order->prompt)
        jwrite_inner(body->out, body->order->prompt->text);
    else
        add_synthetic_text(body);
    buf_add_char(body->out, '"');
}

static void add_conversation(struct body *body, enum api api) {
    const struct prompt *prompt = body->order->prompt;
    struct span system = prompt ? prompt->system : SPAN_NONE;
    if (system.at && api != API_CHAT &&
        begin(body, api == API_MESSAGES ? "system" : "instructions"))
        jwrite_string(body->out, system);
    if (!begin(body, api == API_RESPONSES ? "input" : "messages"))
        return;
    buf_add_char(body->out, '[');
    if (system.at && api == API_CHAT) {
        buf_add_text(body->out, "{\"role\":\"system\",\"content\":");
        jwrite_string(body->out, system);
        buf_add_text(body->out, "},");
    }
    if (prompt && prompt->messages.at) {
        buf_add(body->out, span_after(prompt->messages, 1));
        return;
    }
    buf_add_text(body->out, "{\"role\":\"user\",\"content\":");
    add_text(body);
    buf_add_text(body->out, "}]");
}

static void add_options(struct body *body, enum api api, enum kind kind) {
    const struct shape *shape = &body->order->shape;
    bool is_openai = kind == KIND_OPENAI || kind == KIND_AZURE;
    const char *cap = api == API_RESPONSES           ? "max_output_tokens"
                      : api == API_CHAT && is_openai ? "max_completion_tokens"
                                                     : "max_tokens";
    int64_t least = api == API_RESPONSES ? RESPONSES_MIN_OUTPUT_TOKENS : 1;
    if (!is_in_extra(body, "max_completion_tokens") && begin(body, cap))
        buf_add_int(body->out, MAX(shape->output_tokens, least));
    if (body->order->group->ignore_eos == true && begin(body, "ignore_eos"))
        buf_add_text(body->out, "true");
    if (shape->stream && begin(body, "stream"))
        buf_add_text(body->out, "true");
    if (shape->stream && (api == API_CHAT || api == API_COMPLETIONS) &&
        begin(body, "stream_options"))
        buf_add_text(body->out, "{\"include_usage\":true}");
}

static void write_body(struct body *body, enum kind kind) {
    const struct bench_group *g = body->order->group;
    enum api api = (enum api)body->order->shape.api;
    if (begin(body, "model"))
        jwrite_string(body->out, span_of(g->model ? g->model : g->workflow));
    if (api != API_COMPLETIONS && api != API_EMBEDDINGS)
        add_conversation(body, api);
    else if (begin(body, api == API_COMPLETIONS ? "prompt" : "input"))
        add_text(body);
    if (api != API_EMBEDDINGS)
        add_options(body, api, kind);
    if (body->order->prompt && body->order->prompt->pacer.at && begin(body, "pacer"))
        buf_add(body->out, body->order->prompt->pacer);
    JNODE_EACH_KEY(key, body->extra) {
        if (jnode_is_set(jnode_value(key))) /* null takes a member away */
            buf_printf(body->out, "%c%.*s:%.*s", body->out->len ? ',' : '{',
                       SPAN_ARG(jnode_raw(key)), SPAN_ARG(jnode_raw(jnode_value(key))));
    }
    buf_add_char(body->out, '}');
}

/* Adds nothing for a NULL value, or where the user gave that header. */
static void add_header(struct buf *head, const struct bench_group *g, const char *name,
                       const char *prefix, const char *value) {
    if (value && !pairs_get(&g->headers, name).at)
        buf_printf(head, "%s: %s%s\r\n", name, prefix, value);
}

static void write_head(const struct origin *origin, const struct order *order, size_t body_len,
                       struct buf *head) {
    const struct bench_group *g = order->group;
    const struct shape *shape = &order->shape;
    const char *key = g->api_key_env ? getenv(g->api_key_env) : NULL;
    char path[32];
    snprintf(path, sizeof path, "%s%s", origin->url.path.len ? "" : "/v1", api_paths[shape->api]);
    fetch_add_request_line(head, origin, SPAN("POST"), span_of(path), SPAN_NONE);
    add_header(head, g, "content-type", "", "application/json");
    add_header(head, g, "user-agent", "pacer-bench/", PACER_VERSION);
    if (shape->api == API_MESSAGES) {
        add_header(head, g, "anthropic-version", "", "2023-06-01");
        add_header(head, g, "x-api-key", "", key);
    } else {
        add_header(head, g, "authorization", "Bearer ", key);
    }
    add_header(head, g, "x-pacer-workflow", "", g->workflow);
    add_header(head, g, "x-pacer-tenant", "", shape->tenant);
    add_header(head, g, "x-pacer-tier", "", shape->tier);
    add_header(head, g, "x-pacer-replay", "", g->is_recorded ? "1" : NULL);
    char app_ms[32];
    snprintf(app_ms, sizeof app_ms, "%.3f", (double)shape->app_us / 1e3);
    add_header(head, g, "x-pacer-elapsed-ms", "", shape->app_us ? app_ms : NULL);
    for (size_t i = 0; i < g->headers.count; i++)
        http_add_header(head, g->headers.items[i].name, g->headers.items[i].value);
    buf_printf(head, "content-length: %zu\r\n\r\n", body_len);
}

int64_t request_write(const struct origin *origin, const struct order *order,
                      struct text_seed text_seed, struct buf *head, struct buf *body) {
    const char *extra = order->group->extra_body;
    struct jdoc doc = {.max_depth = 128};
    struct body writing = {body, order, text_seed, extra ? jdoc_scan(&doc, span_of(extra)) : NULL};
    body->failed |= extra && !writing.extra;
    write_body(&writing, kind_of_host(span_of(origin->host)));
    jdoc_free(&doc);
    write_head(origin, order, body->len, head);
    const struct prompt *prompt = order->prompt;
    if (!prompt)
        return order->shape.input_tokens;
    return estimate_tokens(estimate_text(prompt->text) + estimate_text(prompt->system) +
                           estimate_text(prompt->messages));
}
