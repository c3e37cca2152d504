#include "answers.h"

#include "core/api/answer/resume.h"

static const enum api routes[] = {API_CHAT, API_COMPLETIONS, API_RESPONSES, API_MESSAGES};

/* One attempt's answer. Its ids have the attempt's name in them. */
struct script {
    const char *name;
    struct atoms reasoning, text;
    bool has_silent_item;
    struct random *random;
    struct buf lines;
};

static void write_chunks(struct script *s, bool is_chat) {
    const char *open = format("{'id':'%s','created':%d,'choices':[{'index':0,", s->name, *s->name);
    const char *reasoning = random_below(s->random, 2) ? "reasoning" : "reasoning_content";
    if (is_chat) {
        buf_printf(&s->lines, "%s'delta':{'role':'assistant','content':''}}]}\n: hello\n", open);
        add_pieces(&s->lines, format("%s'delta':{'%s':'", open, reasoning), &s->reasoning,
                   "'}}]}\n", s->random);
    }
    add_pieces(&s->lines, format("%s%s", open, is_chat ? "'delta':{'content':'" : "'text':'"),
               &s->text, is_chat ? "'}}]}\n" : "'}]}\n", s->random);
    buf_printf(&s->lines, "%s'finish_reason':'stop'}]}\n[DONE]\n", open);
}

static void write_block(struct script *s, int index, const char *kind, const struct atoms *atoms) {
    buf_printf(&s->lines,
               "{'type':'content_block_start','index':%d,'content_block':{'type':'%s','%s':''}}\n",
               index, kind, kind);
    add_pieces(&s->lines,
               format("{'type':'content_block_delta','index':%d,'delta':{'%s':'", index, kind),
               atoms, "'}}\n", s->random);
    buf_printf(&s->lines, "{'type':'content_block_stop','index':%d}\n{'type':'ping'}\n", index);
}

static void write_messages(struct script *s) {
    buf_printf(&s->lines, "{'type':'message_start','message':{'id':'%s'}}\n", s->name);
    write_block(s, 0, "thinking", &s->reasoning);
    if (s->has_silent_item)
        write_block(s, 1, "thinking", &(struct atoms){0});
    write_block(s, 1 + s->has_silent_item, "text", &s->text);
    buf_add_text(&s->lines, "{'type':'message_delta','delta':{'stop_reason':'end_turn'}}\n"
                            "{'type':'message_stop'}\n");
}

static const char *write_item(struct script *s, int index, const char *kind, const char *part,
                              const struct atoms *atoms) {
    const char *id = format("%s%d", s->name, index);
    const char *place = format("'item_id':'%s','output_index':%d", id, index);
    const char *item = format("{'type':'%s','id':'%s','content':[{'type':'%s','text':'%s'}]}", kind,
                              id, part, joined(atoms));
    buf_printf(&s->lines,
               "{'type':'response.output_item.added','output_index':%d,'item':{'type':'%s',"
               "'id':'%s'}}\n{'type':'response.content_part.added',%s,'part':{'type':'%s'}}\n",
               index, kind, id, place, part);
    add_pieces(&s->lines, format("{'type':'response.%s.delta',%s,'delta':'", part, place), atoms,
               "'}\n", s->random);
    buf_printf(&s->lines, "{'type':'response.output_item.done','output_index':%d,'item':%s}\n",
               index, item);
    return item;
}

static void write_responses(struct script *s) {
    buf_printf(&s->lines, "{'type':'response.created','response':{'id':'%s'}}\n", s->name);
    const char *items = write_item(s, 0, "reasoning", "reasoning_text", &s->reasoning);
    if (s->has_silent_item)
        items = format("%s,%s", items,
                       write_item(s, 1, "reasoning", "reasoning_text", &(struct atoms){0}));
    const char *last = write_item(s, 1 + s->has_silent_item, "message", "output_text", &s->text);
    buf_printf(&s->lines, "{'type':'response.completed','response':{'id':'%s','output':[%s,%s]}}\n",
               s->name, items, last);
}

static const char *random_stream(enum api api, const char *name, uint64_t seed,
                                 bool has_silent_item, struct random *random) {
    struct script s = {.name = name,
                       .has_silent_item = has_silent_item,
                       .random = random,
                       .lines = buf_with_limit(MIB)};
    s.reasoning = random_atoms(~seed, random);
    s.text = random_atoms(seed, random);
    if (api == API_RESPONSES)
        write_responses(&s);
    else if (api == API_MESSAGES)
        write_messages(&s);
    else
        write_chunks(&s, api == API_CHAT);
    return stream_of(keep(&s.lines));
}

static void send_unchanged(struct resume *r, const char *stream, size_t count, struct buf *client) {
    struct event event;
    for (struct span rest = span_of(stream); count-- && next_event(&rest, &event);) {
        resume_note(r, event.json);
        buf_add(client, event.sse.raw);
    }
}

/* False on a mismatch. */
static bool send_again(struct resume *r, const char *stream, size_t count, struct buf *client) {
    struct event event;
    resume_restart(r);
    for (struct span rest = span_of(stream); count-- && next_event(&rest, &event);) {
        size_t before = client->len;
        enum resume_verdict verdict = resume_filter(r, &event.sse, event.json, client);
        assert_int_equal(verdict == RESUME_WRITTEN, client->len > before);
        if (verdict == RESUME_MISMATCH)
            return false;
    }
    return true;
}

/* Somewhere before the two events that end an answer. */
static size_t random_cut(const char *stream, struct random *random) {
    size_t count = 0;
    for (const char *at = stream; (at = strstr(at, "\n\n")) != NULL; at += 2)
        count++;
    INVARIANT(count > 2);
    return 1 + random_below(random, count - 2);
}

static void assert_same_text(const struct jnode *string, const struct atoms *atoms) {
    struct buf want = buf_with_limit(KIB);
    jnode_add_text(&want, scanned(format("'%s'", joined(atoms))));
    if (!jnode_equals(string, span_of(keep(&want))))
        fail_msg("got %.*s, want %s", SPAN_ARG(jnode_raw(string)), joined(atoms));
}

/* What an SDK's helper relies on: one start, and items that open in order and keep their ids. Only
 * the end of a response has the id of the `last` attempt, from which a later request can go on. */
static void assert_one_stream(enum api api, const char *stream, const char *last,
                              const struct atoms *reasoning, const struct atoms *text) {
    struct buf texts[2] = {buf_with_limit(KIB), buf_with_limit(KIB)};
    struct span ids[16] = {0};
    int64_t opened = 0, starts = 0, sequence = 0;
    struct event event;
    for (struct span rest = span_of(stream); next_event(&rest, &event); sequence++) {
        const struct jnode *json = event.json, *response = jnode_get(json, "response");
        const struct jnode *choice = jnode_first(jnode_get(json, "choices"));
        const struct jnode *delta = jnode_get(choice ? choice : json, "delta");
        const struct jnode *item_id = jnode_get(jnode_get(json, "item"), "id");
        const struct jnode *id = jnode_get(response ? response : json, "id");
        const struct jnode *number = jnode_get(json, "sequence_number");
        int64_t index =
            jnode_count(jnode_get(json, api == API_MESSAGES ? "index" : "output_index"));
        assert_true(!id ||
                    jnode_is(id, span_is(event.sse.name, "response.completed") ? last : "a"));
        assert_true(!number || jnode_count(number) == sequence);
        starts += span_is(event.sse.name, "response.created") ||
                  span_is(event.sse.name, "message_start") || jnode_get(delta, "role");
        if (span_ends(event.sse.name, "item.added") || span_ends(event.sse.name, "block_start"))
            ids[opened++] = jnode_raw(item_id);
        if (index != NONE) {
            assert_int_equal(index, opened - 1);
            assert_true(
                span_equal(ids[index], jnode_raw(item_id ? item_id : jnode_get(json, "item_id"))));
        }
        int64_t listed = 0;
        JNODE_EACH(item, jnode_get(response, "output"))
            assert_true(span_equal(ids[listed++], jnode_raw(jnode_get(item, "id"))));
        assert_true(listed == 0 || listed == opened);
        buf_add(&texts[span_contains(event.sse.name, "output_text")], jnode_inner(delta));
        buf_add(&texts[1], jnode_inner(jnode_get(choice, "text")));
        JNODE_EACH_KEY(key, delta)
            if (!jnode_is(key, "role") && !jnode_is(key, "stop_reason"))
                buf_add(&texts[jnode_is(key, "content") || jnode_is(key, "text")],
                        jnode_inner(jnode_value(key)));
    }
    assert_int_equal(starts, api != API_COMPLETIONS);
    assert_same_text(scanned(format("'%s'", keep(&texts[0]))),
                     api == API_COMPLETIONS ? &(struct atoms){0} : reasoning);
    assert_same_text(scanned(format("'%s'", keep(&texts[1]))), text);
    assert_false(strstr(stream, "\"reasoning_content\":\"a") &&
                 strstr(stream, "\"reasoning\":\"a"));
}

static void test_any_cuts_and_splits_give_one_stream(void **state) {
    (void)state;
    struct random random = {4};
    for (uint64_t seed = 0; seed < 1200; seed++) {
        enum api api = routes[seed % COUNT(routes)];
        struct resume *r = resume_new(api, MIB);
        struct buf client = buf_with_limit(MIB);
        const char *first = random_stream(api, "a", seed, false, &random);
        const char *second = random_stream(api, "b", seed, false, &random);
        send_unchanged(r, first, random_cut(first, &random), &client);
        assert_true(resume_is_possible(r));
        assert_true(send_again(r, second, random_cut(second, &random), &client));
        const char *last = random_stream(api, "c", seed, random_below(&random, 2), &random);
        assert_true(send_again(r, last, SIZE_MAX, &client));
        assert_true(resume_has_caught_up(r));
        assert_false(resume_is_possible(r));
        resume_free(r);
        struct atoms reasoning = random_atoms(~seed, &random), text = random_atoms(seed, &random);
        const char *seen = keep(&client);
        assert_whole_stream(api, seen);
        assert_one_stream(api, seen, "c", &reasoning, &text);
    }
}

static size_t events_up_to(const char *stream, const char *part) {
    size_t count = 1;
    for (const char *at = stream; (at = strstr(at, "\n\n")) && at < strstr(stream, part); at += 2)
        count++;
    return count;
}

static void test_an_item_without_text_need_not_be_repeated(void **state) {
    (void)state;
    struct random random = {5};
    for (uint64_t seed = 0; seed < 40; seed++) {
        enum api api = seed % 2 ? API_MESSAGES : API_RESPONSES;
        struct resume *r = resume_new(api, MIB);
        struct buf client = buf_with_limit(MIB);
        const char *first = random_stream(api, "a", seed, true, &random);
        send_unchanged(r, first, events_up_to(first, "index\":2") + 1, &client);
        const char *second = random_stream(api, "b", seed, seed % 4 < 2, &random);
        assert_true(send_again(r, second, SIZE_MAX, &client));
        resume_free(r);
        struct atoms reasoning = random_atoms(~seed, &random), text = random_atoms(seed, &random);
        assert_one_stream(api, keep(&client), "b", &reasoning, &text);
    }
}

#define CHOICE(members) "{'id':'a','choices':[{" members "}]}\n"
#define DELTA(members) CHOICE("'delta':{" members "}")
#define SAYS(text) DELTA("'content':'" text "'")
#define CALL DELTA("'tool_calls':[{'index':0}]")
#define BLOCK(type) "{'type':'content_block_start','index':0,'content_block':{'type':'" type "'}}\n"
#define GROW(members) "{'type':'content_block_delta','index':0,'delta':{" members "}}\n"
#define ITEM(step, members)                                                                        \
    "{'type':'response.output_item." step "','output_index':0,'item':{" members "}}\n"

/* clang-format off */
static void test_what_a_new_attempt_adds(void **state) {
    (void)state;
    static const struct {
        enum api api;
        const char *sent, *again, *added; /* NULL for a mismatch */
    } rows[] = {
        {API_CHAT, SAYS("a") SAYS("b"), SAYS("\\u0061b\\/c"), SAYS("\\/c")},
        {API_CHAT, SAYS("\\ud83d"), SAYS("😀!"), SAYS("\\ude00!")},
        {API_CHAT, SAYS("a"), SAYS("a") CALL, CALL},
        {API_CHAT, SAYS("a"), CHOICE("'delta':{'content':'a'},'finish_reason':'stop'"),
         CHOICE("'delta':{'content':''},'finish_reason':'stop'")},
        {API_CHAT, DELTA("'role':'assistant','reasoning':'a'"),
         DELTA("'role':'assistant','reasoning_content':'ab'"), DELTA("'reasoning':'b'")},
        {API_CHAT, SAYS("ab"), SAYS("a") SAYS("c"), NULL},
        {API_CHAT, SAYS("ab"), CHOICE("'delta':{'content':'a'},'finish_reason':'stop'"), NULL},
        {API_CHAT, SAYS("ab"), SAYS("a") "[DONE]\n", NULL},
        {API_CHAT, SAYS("ab"), SAYS("a") CALL, NULL},
        {API_CHAT, SAYS("a"), DELTA("'reasoning':'a'"), NULL},
        {API_CHAT, SAYS("a"), DELTA("'refusal':'a'"), NULL},
        {API_CHAT, SAYS("a"), CHOICE("'delta':{'content':'ab'},'logprobs':{'content':[{}]}"), NULL},
        {API_MESSAGES, BLOCK("text") GROW("'text':'ab'"), BLOCK("text") GROW("'text':'a'")
         "{'type':'content_block_stop','index':0}\n", NULL},
        {API_MESSAGES, BLOCK("text") GROW("'text':'a'") "{'type':'content_block_stop','index':0}\n",
         BLOCK("text") GROW("'text':'ab'"), NULL},
        {API_MESSAGES, BLOCK("text") GROW("'text':'a'"), BLOCK("thinking") GROW("'thinking':'a'"), NULL},
        {API_MESSAGES, BLOCK("text") GROW("'text':'a'"), BLOCK("tool_use"), NULL},
        {API_MESSAGES, BLOCK("text") GROW("'text':'a'"), GROW("'text':'a'"), NULL},
        {API_RESPONSES, ITEM("added", "'type':'message'"), "{'type':'response.completed'}\n", NULL},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct resume *r = resume_new(rows[i].api, MIB);
        struct buf client = buf_with_limit(MIB);
        send_unchanged(r, stream_of(rows[i].sent), SIZE_MAX, &client);
        buf_clear(&client);
        if (send_again(r, stream_of(rows[i].again), SIZE_MAX, &client) != (rows[i].added != NULL))
            fail_msg("the wrong verdict on %s", rows[i].again);
        assert_string_equal(buf_text(&client), stream_of(rows[i].added ? rows[i].added : ""));
        /* An attempt that failed leaves no mark. */
        assert_true(rows[i].added || send_again(r, stream_of(rows[i].sent), SIZE_MAX, &client));
        assert_true(resume_has_caught_up(r));
        buf_free(&client);
        resume_free(r);
    }
}

static void test_what_cannot_be_resumed(void **state) {
    (void)state;
    const struct {
        enum api api;
        const char *sent;
    } rows[] = {
        {API_CHAT, SAYS("a") CALL},
        {API_CHAT, SAYS("a") CHOICE("'index':1,'delta':{}")},
        {API_CHAT, DELTA("'reasoning_details':[{'signature':'s'}]")},
        {API_CHAT, format(SAYS("%2000s"), "")},
        {API_MESSAGES, BLOCK("tool_use")},
        {API_MESSAGES, BLOCK("redacted_thinking")},
        {API_MESSAGES, BLOCK("thinking") GROW("'signature':'s'")},
        {API_RESPONSES, ITEM("added", "'type':'web_search_call'")},
        {API_RESPONSES, ITEM("added", "'type':'reasoning'") ITEM("done", "'encrypted_content':'s'")},
        {API_RESPONSES, ITEM("added", "'type':'message'") ITEM("done", "'content':[{'text':'a'}]")},
        {API_RESPONSES, "{'type':'response.output_text.delta','delta':'without a place'}\n"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct resume *r = resume_new(rows[i].api, KIB);
        struct buf client = buf_with_limit(MIB);
        send_unchanged(r, stream_of(rows[i].sent), SIZE_MAX, &client);
        if (resume_is_possible(r) || send_again(r, stream_of(rows[i].sent), 1, &client))
            fail_msg("resumed after %s", rows[i].sent);
        buf_free(&client);
        resume_free(r);
    }
}
/* clang-format on */

static void test_sequence_numbers_go_on(void **state) {
    (void)state;
    struct resume *r = resume_new(API_RESPONSES, KIB);
    struct buf client = buf_with_limit(KIB);
    assert_int_equal(resume_sequence(r), NONE);
    send_unchanged(r, stream_of("{'type':'response.created','sequence_number':40}\n"), 1, &client);
    assert_true(send_again(r, stream_of("{'type':'keepalive','sequence_number':1}\n"), 1, &client));
    assert_contains(keep(&client), "\"keepalive\",\"sequence_number\":41}");
    assert_int_equal(resume_sequence(r), 41);
    resume_free(r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_cuts_and_splits_give_one_stream),
        cmocka_unit_test(test_an_item_without_text_need_not_be_repeated),
        cmocka_unit_test(test_what_a_new_attempt_adds),
        cmocka_unit_test(test_what_cannot_be_resumed),
        cmocka_unit_test(test_sequence_numbers_go_on),
    };
    return cmocka_run_group_tests(tests, NULL, answers_teardown);
}
