/* Wherever an engine's answer is preempted, the request that continues it and the events that the
 * client then gets are valid JSON. The input is a request on one line, and then the events. */
#include "core/api/chat/partial.h"
#include "translating.h"

static struct jdoc request = {.max_depth = 64}, doc = {.max_depth = 64};

/* Asks for counts, and if the answer has begun, for its rest. */
static void edit_request(struct partial *p, const struct jnode *body, unsigned choice) {
    struct jedit edit;
    struct span parts[JEDIT_PARTS_MAX];
    struct buf text = buf_with_limit(OUTPUT_MAX);
    jedit_init(&edit, jnode_raw(body), OUTPUT_MAX);
    p->counts = continuation_ask_for_counts(body, choice % (COUNTS_IN_LOGPROBS + 1), &edit);
    if (p->text.len)
        continuation_edit(p, body, choice & 4 ? KIND_VLLM : KIND_LLAMACPP, choice & 8, &edit);
    size_t count = jedit_finish(&edit, parts);
    CHECK(count);
    for (size_t i = 0; i < count; i++)
        buf_add(&text, parts[i]);
    expect_json(&text);
    buf_free(&text);
    jedit_free(&edit);
}

static bool read_event(struct partial *p, struct reply *reply, const struct sse_event *event) {
    struct reply_step step = reply_read_event(reply, event, &doc);
    if (step.verdict <= REPLY_ENDS)
        partial_note(p, step.json);
    return step.verdict == REPLY_GOES_ON;
}

static bool take_event(struct partial *p, struct reply *reply, struct sse_event event) {
    const struct jnode *json = jdoc_scan(&doc, event.data);
    if (!partial_rewrites(p) || !jnode_get(json, "choices"))
        return read_event(p, reply, &event);
    bool goes_on = partial_rewrite(p, json, reply, 10);
    struct sse_reader reader = sse_reader_with_limit(OUTPUT_MAX);
    for (struct span rest = buf_span(&p->events);
         goes_on && sse_next(&reader, &rest, &event) == SSE_EVENT;) {
        CHECK(span_starts(event.data, "[DONE]") || jdoc_scan(&doc, event.data));
        goes_on = read_event(p, reply, &event);
    }
    sse_reader_free(&reader);
    return goes_on;
}

static void fuzz(struct span input) {
    unsigned choice = take_byte(&input), every = take_byte(&input) % 8 + 1;
    enum api api = choice & 16 ? API_COMPLETIONS : API_CHAT;
    const struct jnode *body = jdoc_scan(&request, span_cut(&input, '\n'));
    if (!jnode_has_type(body, J_OBJECT) || continuation_leeway(api, body) != LEEWAY_CONTINUE)
        return;
    struct arena arena = arena_with_limit(OUTPUT_MAX);
    struct partial *p = partial_new(api, continuation_cap(api, KIND_VLLM, body), OUTPUT_MAX);
    struct sse_reader reader = sse_reader_with_limit(OUTPUT_MAX);
    struct sse_event event;
    struct reply reply;
    reply_init(&reply, api, 1, OUTPUT_MAX, &arena);
    edit_request(p, body, choice);
    for (unsigned count = 1;
         sse_next(&reader, &input, &event) == SSE_EVENT && take_event(p, &reply, event); count++)
        if (count % every == 0 && partial_can_continue(p))
            edit_request(p, body, choice);
    reply_free(&reply);
    sse_reader_free(&reader);
    partial_free(p);
    arena_free(&arena);
}
