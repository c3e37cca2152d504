/* Continuing an answer: which requests allow it, what the engine is sent, and what is read of its
 * events. JSON is written with ' for ". */
#include "core/api/chat/partial.h"

#include "unit.h"

static struct jdoc doc = {.max_depth = 32};
static struct buf source;

static const struct jnode *scan(const char *format, const char *detail) {
    buf_free(&source);
    source = buf_with_limit(64 * KIB);
    const char *mark = strstr(format, "%s");
    buf_printf(&source, "%.*s%s%s", (int)(mark - format), format, detail, mark + 2);
    for (size_t i = 0; i < source.len; i++)
        source.data[i] = (char)(source.data[i] == '\'' ? '"' : source.data[i]);
    const struct jnode *json = jdoc_scan(&doc, buf_span(&source));
    assert_non_null(json);
    return json;
}

#define ASKS "{'messages':[{'role':'user','content':'q'}]%s}"
#define CHUNK "{'id':'new','choices':[{'delta':{'content':'%s'},'finish_reason':null}]}"

static void only_free_text_is_continued(void **state) {
    (void)state;
    static const struct {
        const char *members;
        enum leeway want;
    } rows[] = {
        {"", LEEWAY_CONTINUE},
        {",'temperature':1,'stop':['x'],'n':1,'logprobs':false,'tools':[],'other':null",
         LEEWAY_CONTINUE},
        {",'response_format':{'type':'text'}", LEEWAY_CONTINUE},
        {",'response_format':{'type':'json_object'}", LEEWAY_STREAM},
        {",'guided_regex':'a+'", LEEWAY_STREAM},
        {",'grammar':'root ::= x'", LEEWAY_STREAM},
        {",'tools':[{}]", LEEWAY_NONE},
        {",'n':2", LEEWAY_NONE},
        {",'logprobs':true", LEEWAY_NONE},
        {",'add_generation_prompt':false", LEEWAY_NONE},
        {",'next_years_constraint':1,'grammar':'x'", LEEWAY_NONE},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        if (continuation_leeway(API_CHAT, scan(ASKS, rows[i].members)) != rows[i].want)
            fail_msg("%s", rows[i].members);
    assert_false(continuation_leeway(API_CHAT, scan("{'messages':[{'role':'%s'}]}", "assistant")));
    assert_false(continuation_leeway(API_COMPLETIONS, scan("{'prompt':%s}", "['a','b']")));
    assert_false(continuation_leeway(API_MESSAGES, scan(ASKS, "")));
}

static void counts_are_needed_where_an_event_may_hold_several_tokens(void **state) {
    (void)state;
    assert_false(continuation_may_join_tokens(scan(ASKS, ",'stop':[]")));
    assert_true(continuation_may_join_tokens(scan(ASKS, ",'stop':['END']")));
    assert_true(continuation_may_join_tokens(scan(ASKS, ",'user':'é'")));
}

static struct partial *partial_of(const char *const *pieces, int64_t cap) {
    struct partial *p = partial_new(API_CHAT, cap, 64 * KIB);
    for (; *pieces; pieces++)
        partial_note(p, scan(CHUNK, *pieces));
    return p;
}

static void some_answers_cannot_go_on(void **state) {
    (void)state;
    static const struct {
        const char *pieces[4], *last;
        bool want;
    } rows[] = {
        {{"\\u00e9", "a"}, NULL, true},
        {{"a", "\\ud83d"}, NULL, false},
        {{" ", "\\n"}, NULL, false},
        {{"it’s"}, NULL, true},
        {{"it’s", "—"}, NULL, false}, /* they may have used up the cap */
        {{"你好", "世界", "😀"}, NULL, false},
        {{"<think>", "a"}, NULL, false},
        {{"<th", "ink", ">a"}, NULL, false},
        {{"I", " think", " so"}, NULL, true},
        {{"a", "\\u003c/think\\u003e"}, NULL, false},
        {{"a"}, "'delta':{'content':null,'tool_calls':[],'role':'assistant'}", true},
        {{"a"}, "'delta':{'reasoning_content':'b'}", false},
        {{"a"}, "'delta':{'tool_calls':[{}]}", false},
        {{"a"}, "'delta':{'content':[{'text':'b'}]}", false},
        {{"a"}, "'delta':{},'finish_reason':'stop'", false},
        {{"a", "b", "c"}, "'delta':{'content':'at the cap'}", false},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct partial *p = partial_of(rows[i].pieces, 4);
        if (rows[i].last)
            partial_note(p, scan("{'choices':[{%s}]}", rows[i].last));
        if (partial_can_continue(p) != rows[i].want)
            fail_msg("row %zu", i);
        partial_free(p);
    }
}

/* Returns the body, which the caller frees. */
static struct buf go_on(struct partial *p, const char *members, enum kind kind, bool trims) {
    const struct jnode *body = scan(ASKS, members);
    struct span parts[JEDIT_PARTS_MAX];
    struct buf out = buf_with_limit(64 * KIB);
    struct jedit edit;
    jedit_init(&edit, jnode_raw(body), 64 * KIB);
    continuation_edit(p, body, kind, trims, &edit);
    for (size_t i = 0, count = jedit_finish(&edit, parts); i < count; i++)
        buf_add(&out, parts[i]);
    jedit_free(&edit);
    return out;
}

static void the_request_has_the_text_and_what_is_left_of_each_cap(void **state) {
    (void)state;
    struct partial *p = partial_of((const char *[]){"\\ud83d", "\\ude00", "\\n", NULL}, 14);
    /* Two events, and as many more tokens as their characters may have taken. */
    struct buf body = go_on(p, ",'max_tokens':14,'n_predict':50,'min_tokens':1", KIND_VLLM, true);
    assert_string_equal(buf_text(&body),
                        "{\"messages\":[{\"role\":\"user\",\"content\":\"q\"},{\"role\":"
                        "\"assistant\",\"content\":\"😀\"}],\"max_tokens\":8,\"n_predict\":8,"
                        "\"min_tokens\":0,\"continue_final_message\":true,"
                        "\"add_generation_prompt\":false}");
    buf_free(&body);
    partial_free(p);
}

/* Notes the events that stand for one. Returns whether they end the stream. */
static bool pass(struct partial *p, const struct jnode *event) {
    struct reply reply = {API_CHAT, .id = SPAN("old")};
    assert_true(partial_rewrite(p, event, &reply, 9));
    struct span events = buf_span(&p->events);
    struct sse_reader reader = sse_reader_with_limit(events.len);
    struct sse_event next = {0};
    while (events.len && sse_next(&reader, &events, &next) == SSE_EVENT) {
        const struct jnode *json = jdoc_scan(&doc, next.data);
        assert_true(!json || jnode_is(jnode_get(json, "id"), "old"));
        partial_note(p, json);
    }
    bool ends = span_is(next.data, "[DONE]");
    sse_reader_free(&reader);
    return ends;
}

static void the_join_has_no_seam_and_no_repeat(void **state) {
    (void)state;
    static const struct {
        const char *name, *before[4], *after[4], *want, *members;
        enum kind kind;
        bool trims, stops;
    } rows[] = {
        {"plain", {"a", " b"}, {" c", " d"}, .want = "a b c d"},
        {"kept space is not merged", {"a", "\\n"}, {"\\n", "b"}, .want = "a\\n\\nb"},
        {"trimmed space comes again",
         {"a", "\\n\\n"},
         {"\\n", "\\n", "b"},
         "a\\n\\nb",
         .trims = true},
        {"with more", {"a", "\\n"}, {"\\n\\n  b"}, "a\\n\\n  b", .trims = true},
        {"or not at all", {"a "}, {"b "}, "a b ", .trims = true},
        {"or as another", {"a", "\\n"}, {" b", " c"}, "a\\nb c", .trims = true},
        {"an echo", {"é", " b"}, {"\\u00e9 b c", " d"}, "é b c d", .kind = KIND_LLAMACPP},
        {"text that only repeats itself",
         {"a", " b"},
         {"a", " b"},
         "a ba b",
         .kind = KIND_LLAMACPP},
        {"a stop across it", {"a", "E"}, {"N", "D b"}, "aE", ",'stop':['x','END']", .stops = true},
        {"one that comes to nothing",
         {"aE"},
         {"N", "Z", "ND"},
         "aENZND",
         .members = ",'stop':'END'"},
        {"one in trimmed space",
         {"a", "\\n"},
         {"\\n", "\\nb"},
         "a\\n",
         ",'stop':'\\n\\n'",
         .trims = true,
         .stops = true},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct partial *p = partial_of(rows[i].before, NONE);
        struct buf body =
            go_on(p, rows[i].members ? rows[i].members : "", rows[i].kind, rows[i].trims);
        bool stopped = false;
        for (const char *const *piece = rows[i].after; *piece; piece++)
            stopped |= pass(p, scan(CHUNK, *piece));
        if (!span_is(buf_span(&p->text), rows[i].want) || stopped != rows[i].stops)
            fail_msg("%s: %s", rows[i].name, buf_text(&p->text));
        buf_free(&body);
        partial_free(p);
    }
}

static void held_text_goes_out_with_the_finish(void **state) {
    (void)state;
    struct partial *p = partial_of((const char *[]){"aE", NULL}, NONE);
    struct buf body = go_on(p, ",'stop':'END'", KIND_VLLM, false);
    pass(p, scan(CHUNK, "N"));
    assert_int_equal(p->events.len, 0);
    pass(p, scan("{'choices':[{'delta':{},'finish_reason':'%s'}]}", "length"));
    assert_span_equal(buf_span(&p->text), "aEN");
    buf_free(&body);
    partial_free(p);
}

static void reasoning_at_the_join_is_no_continuation(void **state) {
    (void)state;
    struct partial *p = partial_of((const char *[]){"a", NULL}, NONE);
    struct buf body = go_on(p, "", KIND_VLLM, false);
    assert_false(partial_rewrite(p, scan("{'choices':[{'delta':{'reasoning':'%s'}}]}", "So"),
                                 &(struct reply){0}, 9));
    buf_free(&body);
    partial_free(p);
}

static int free_scratch(void **state) {
    (void)state;
    buf_free(&source);
    jdoc_free(&doc);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_free_text_is_continued),
        cmocka_unit_test(counts_are_needed_where_an_event_may_hold_several_tokens),
        cmocka_unit_test(some_answers_cannot_go_on),
        cmocka_unit_test(the_request_has_the_text_and_what_is_left_of_each_cap),
        cmocka_unit_test(the_join_has_no_seam_and_no_repeat),
        cmocka_unit_test(held_text_goes_out_with_the_finish),
        cmocka_unit_test(reasoning_at_the_join_is_no_continuation)};
    return cmocka_run_group_tests(tests, NULL, free_scratch);
}
