/* Whatever a client sends, each upstream API gets valid JSON or the model is passed over with a
 * reason; and a cap never rises. */
#include "core/api/cloud/claude.h"
#include "core/api/cloud/embedder.h"
#include "core/api/translate/history.h"
#include "lib/base/text.h"
#include "translating.h"

static const struct upstream {
    enum api api;
    enum kind kind;
    const char *model;
} upstreams[] = {
    {API_CHAT, KIND_OPENAI, "gpt-5"},
    {API_CHAT, KIND_VLLM, "qwen"},
    {API_RESPONSES, KIND_OPENAI, "gpt-5"},
    {API_MESSAGES, KIND_VERTEX, "claude"},
    {API_MESSAGES, KIND_BEDROCK, "anthropic.claude"},
    {API_GEMINI, KIND_GEMINI, "gemini-3-flash"},
    {API_GEMINI, KIND_VERTEX, "gemini-2.5-pro"},
    {API_CONVERSE, KIND_BEDROCK, "anthropic.claude"},
    {API_CONVERSE, KIND_BEDROCK, "amazon.nova-2"},
    {API_CONVERSE, KIND_BEDROCK, "meta.llama"},
    {API_CONVERSE, KIND_BEDROCK, "openai.gpt-6"},
};

static void write_for_claude(const struct jnode *body, const struct request_shape *shape) {
    struct buf out = buf_with_limit(OUTPUT_MAX);
    struct claude_request request = {shape->kind, body, SPAN("a, \"b,"), shape->counting};
    if (claude_write(&request, &out, &(struct error){0}))
        expect_json(&out);
    buf_free(&out);
}

static void translate(enum api from, enum api to, const struct jnode *body, int64_t cap,
                      const struct request_shape *shape) {
    struct translation translation = {from, to, shape, .translator = new_translator(to, from)};
    struct buf out = buf_with_limit(OUTPUT_MAX);
    struct jdoc doc = {.max_depth = 1024};
    struct error error = {0};
    if (translate_request(&translation, body, &out, &error)) {
        expect_json(&out);
        CHECK(text_is_utf8(buf_span(&out)));
        cap = shape->counting ? NONE : tighter_limit(cap, shape->max_output_tokens);
        CHECK(cap == NONE ||
              (translation.max_output_tokens != NONE && translation.max_output_tokens <= cap));
        if (claude_is_hosted(shape->kind, to))
            write_for_claude(jdoc_scan(&doc, buf_span(&out)), shape);
    } else {
        CHECK(*error.message && text_is_utf8(span_of(error.message)));
    }
    jdoc_free(&doc);
    buf_free(&out);
    translator_free(translation.translator);
}

static void clean(enum api api, const struct jnode *body, unsigned choice) {
    struct buf out = buf_with_limit(OUTPUT_MAX);
    history_clean(api, body, (struct history){&fixed_key, choice & 1, .drops_ids = choice & 2},
                  &out);
    expect_json(&out);
    buf_free(&out);
}

static void embed(const struct jnode *body) {
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        struct embedder *e = embedder_is_needed(kind, API_EMBEDDINGS)
                                 ? embedder_new(kind, body, OUTPUT_MAX, &(struct error){0})
                                 : NULL;
        struct buf request = buf_with_limit(OUTPUT_MAX);
        for (struct span next; e && (next = embedder_next_request(e)).at; buf_clear(&request)) {
            buf_add(&request, next);
            expect_json(&request);
        }
        buf_free(&request);
        embedder_free(e);
    }
}

static struct request_shape shape_for(const struct upstream *upstream, unsigned choice) {
    return (struct request_shape){
        .kind = upstream->kind,
        .model = span_of(upstream->model),
        .max_output_tokens = choice & 1 ? 2000 : NONE,
        .thinking = {choice & 2 ? EFFORT_LOW : EFFORT_UNSET, choice & 4 ? 1024 : NONE},
        .abilities = {.efforts = choice & 8 ? UINT8_MAX >> 1 : 0,
                      .default_effort = EFFORT_HIGH,
                      .thinks_unasked = choice & 8,
                      .refuses_forced_tool = choice & 16,
                      .refuses_prefill = choice & 16},
        .instructions = choice & 32 ? SPAN("Be \"brief\".") : SPAN_NONE,
        .add_stream = choice & 64,
        .counting = choice & 128};
}

static void fuzz(struct span input) {
    enum api api = take_byte(&input) % API_COUNT;
    unsigned choice = take_byte(&input);
    struct jdoc doc = {.max_depth = 64, .skip_array_numbers = true};
    const struct jnode *body = text_is_utf8(input) ? jdoc_scan(&doc, input) : NULL;
    struct request_facts facts;
    if (body && request_read(api, body, &facts, &(struct request_names){0}, &(struct error){0})) {
        for (const struct upstream *to = upstreams; to < upstreams + COUNT(upstreams); to++) {
            struct request_shape shape = shape_for(to, choice);
            if (codec_can_translate(api, to->api))
                translate(api, to->api, body, facts.max_output_tokens, &shape);
            else if (api == to->api && claude_is_hosted(to->kind, api))
                write_for_claude(body, &shape);
        }
        if (codecs[api]->clean_turn)
            clean(api, body, choice);
        if (api == API_EMBEDDINGS)
            embed(body);
    }
    jdoc_free(&doc);
}
