/* Whatever an upstream sends, a client of each other API gets valid JSON; and a stream that has
 * been ended is, to pacer's own reader, a whole answer, unless it breaks the request's contract. */
#include "core/api/cloud/embedder.h"
#include "translating.h"

static struct jdoc doc = {.max_depth = 64, .skip_array_numbers = true},
                   clients_doc = {.max_depth = 1024};

/* Returns whether the last event ends the answer. */
static bool ends_well(enum api client, struct span events, struct arena *arena) {
    struct reply reply;
    reply_init(&reply, client, 1, 0, arena);
    struct sse_reader reader = sse_reader_with_limit(OUTPUT_MAX);
    struct reply_step step = {0};
    struct sse_event event;
    while (step.verdict == REPLY_GOES_ON && sse_next(&reader, &events, &event) == SSE_EVENT)
        step = reply_read_event(&reply, &event, &clients_doc);
    sse_reader_free(&reader);
    reply_free(&reply);
    return step.verdict == REPLY_ENDS && events.len == 0;
}

static void translate_stream(struct translator *t, struct reply *reply, enum api client,
                             struct span input, struct buf *out) {
    struct sse_reader reader = sse_reader_with_limit(OUTPUT_MAX);
    struct reply_step step = {0};
    struct sse_event event;
    while (step.verdict == REPLY_GOES_ON && !t->contract.breach.at &&
           sse_next(&reader, &input, &event) == SSE_EVENT) {
        step = reply_read_event(reply, &event, &doc);
        if (step.verdict <= REPLY_ENDS && step.json)
            translate_event(t, step.json, out);
    }
    if (step.verdict <= REPLY_ENDS && !t->contract.breach.at) {
        translate_end(t, !reply->all_finished, out);
        CHECK(out->failed || t->contract.breach.at ||
              ends_well(client, buf_span(out), reply->arena));
    }
    expect_json_events(out);
    sse_reader_free(&reader);
}

/* Sequences that overlap, that need escapes, and that a piece of text may end inside. */
static void set_contract(struct contract *contract, unsigned terms) {
    struct span stops = SPAN("[\"i!\", \"Hi t\", \"aab\", \"ab\", \"\\n\\\"\", \"\u00e9\"]");
    struct span schema = SPAN("{\"type\":\"object\",\"required\":[\"a\"],\"properties\":{\"a\":"
                              "{\"minimum\":1,\"pattern\":\"^a\",\"items\":{\"$ref\":\"#\"}}}}");
    struct span sent = terms & 16 ? SPAN("{\"type\":\"object\"}") : SPAN_NONE;
    if (terms & 1)
        CHECK(contract_set_stops(contract, jdoc_scan(&doc, stops)));
    if (terms & 2)
        contract_add_schema(contract, SPAN_NONE, schema, sent);
    if (terms & 4)
        contract_add_schema(contract, SPAN("weather"), schema, sent);
    contract->answers_by_tool = terms & 8;
}

static void translate(enum api upstream, enum api client, unsigned choice, unsigned terms,
                      struct span input) {
    struct llm_tool tool = {SPAN("weather"), .own_name = SPAN("sky"), .group = SPAN("tools"),
                            .form = (choice >> 3) % (LLM_ANSWER + 1)};
    struct arena arena = arena_with_limit(OUTPUT_MAX);
    struct buf out = buf_with_limit(OUTPUT_MAX);
    struct translator *t = new_translator(upstream, client);
    struct reply reply;
    reply_init(&reply, upstream, 1, 0, &arena);
    t->reply = &reply;
    t->wants_usage = choice & 1;
    t->wants_thinking = choice & 2;
    t->has_one_call = choice & 4;
    t->tools = choice >> 3 ? &tool : NULL;
    set_contract(&t->contract, terms);
    if (span_starts(input, "{")) {
        struct reply_step step = reply_read_whole(&reply, input, &doc);
        out.failed = step.verdict != REPLY_ENDS;
        if (!out.failed)
            translate_whole(t, step.json, &out);
        expect_json(&out);
    } else {
        translate_stream(t, &reply, client, input, &out);
    }
    translator_free(t);
    reply_free(&reply);
    buf_free(&out);
    arena_free(&arena);
}

static void take_vectors(unsigned choice, struct span input) {
    struct span request = choice & 1 ? SPAN("{\"input\":\"a\",\"encoding_format\":\"base64\"}")
                                     : SPAN("{\"input\":\"a\"}");
    struct embedder *e =
        embedder_new(KIND_BEDROCK, jdoc_scan(&doc, request), OUTPUT_MAX, &(struct error){0});
    CHECK(e);
    if (embedder_take_reply(e, jdoc_scan(&doc, input)) && embedder_finish(e, 1))
        expect_json(&e->reply);
    embedder_free(e);
}

static void fuzz(struct span input) {
    enum api upstream = take_byte(&input) % UPSTREAM_API_COUNT;
    unsigned choice = take_byte(&input), terms = take_byte(&input);
    if (upstream == API_EMBEDDINGS)
        take_vectors(choice, input);
    for (enum api client = 0; client < API_COUNT; client++)
        if (codec_can_translate(client, upstream))
            translate(upstream, client, choice, terms, input);
}
