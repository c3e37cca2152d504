/* Random conversations under every cap. The results are judged with Jansson, apart from the
 * packer's own reading of them. */
#include "unit.h"

#include <jansson.h>

#include "core/context/clip.h"
#include "core/context/packer.h"
#include "lib/base/random.h"

static const enum api routes[] = {API_CHAT, API_RESPONSES, API_MESSAGES};

struct author {
    struct random random;
    enum api api;
    json_t *list;
    bool is_pretty;
    int ids;
    size_t newest_turn;
};

static int below(struct author *a, int bound) {
    return (int)random_below(&a->random, (uint64_t)bound);
}

/* No two are the same. */
static json_t *words(struct author *a) {
    static const char *const some[] = {" word", " 한국어", "\n\"q\"", " 😀", " x=1;"};
    struct buf text = buf_with_limit(KIB);
    buf_printf(&text, "m%d", a->ids++);
    for (int n = below(a, 25); n; n--)
        buf_add_text(&text, some[below(a, 3) ? 0 : below(a, COUNT(some))]);
    json_t *string = json_string(buf_text(&text));
    buf_free(&text);
    return string;
}

static void add(struct author *a, json_t *message) {
    assert_int_equal(json_array_append_new(a->list, message), 0);
}

static void say(struct author *a, const char *role) {
    const char *type = a->api == API_RESPONSES ? "input_text" : "text";
    json_t *content =
        below(a, 2) ? words(a) : json_pack("[{ssso}]", "type", type, "text", words(a));
    add(a, json_pack("{ssso}", "role", role, "content", content));
}

static void think(struct author *a) {
    if (a->api == API_RESPONSES && below(a, 2))
        add(a, json_pack("{ssso}", "type", "reasoning", "id", words(a)));
}

static void use_tools(struct author *a) {
    json_t *calls = json_array(), *results = json_array();
    if (a->api == API_MESSAGES)
        json_array_append_new(calls, json_pack("{ssso}", "type", "thinking", "thinking", words(a)));
    for (int n = 1 + below(a, 3); n; n--) {
        json_t *id = json_sprintf("c%d", a->ids++), *call, *result;
        if (a->api == API_CHAT) {
            call = json_pack("{sOs{so}}", "id", id, "function", "arguments", words(a));
            result = json_pack("{sssoso}", "role", "tool", "tool_call_id", id, "content", words(a));
        } else if (a->api == API_RESPONSES) {
            call = json_pack("{sssO}", "type", "function_call", "call_id", id);
            result = json_pack("{sssoso}", "type", "function_call_output", "call_id", id, "output",
                               words(a));
        } else {
            call = json_pack("{sssO}", "type", "tool_use", "id", id);
            result = json_pack("{sssoso}", "type", "tool_result", "tool_use_id", id, "content",
                               words(a));
        }
        json_array_append_new(calls, call);
        json_array_append_new(results, result);
    }
    bool user_interrupts = below(a, 4) == 0;
    think(a);
    if (a->api == API_MESSAGES) {
        if (user_interrupts)
            json_array_append_new(results, json_pack("{ssso}", "type", "text", "text", words(a)));
        add(a, json_pack("{sssO}", "role", "assistant", "content", calls));
        add(a, json_pack("{sssO}", "role", "user", "content", results));
    } else if (a->api == API_CHAT) {
        add(a, json_pack("{sssO}", "role", "assistant", "tool_calls", calls));
        json_array_extend(a->list, results);
    } else {
        json_array_extend(a->list, calls);
        if (user_interrupts)
            say(a, "user");
        json_array_extend(a->list, results);
    }
    json_decref(calls);
    json_decref(results);
}

static void add_turn(struct author *a, bool is_answered) {
    if (a->api != API_MESSAGES && (json_array_size(a->list) == 0 || below(a, 9) == 0))
        say(a, "system");
    a->newest_turn = json_array_size(a->list);
    say(a, "user");
    while (below(a, 4) == 0)
        say(a, "user");
    while (below(a, 5) < 2)
        use_tools(a);
    if (is_answered) {
        think(a);
        say(a, "assistant");
    }
}

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool is(const json_t *object, const char *key, const char *value) {
    return strcmp(text_at(object, key), value) == 0;
}

static void check_chat(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *calls = json_object_get(json_array_get(list, i), "tool_calls");
        assert_false(is(json_array_get(list, i), "role", "tool"));
        for (size_t c = 0; c < json_array_size(calls); c++)
            assert_string_equal(text_at(json_array_get(calls, c), "id"),
                                text_at(json_array_get(list, ++i), "tool_call_id"));
    }
}

static size_t position_in(const json_t *list, const json_t *item) {
    size_t at = 0;
    while (at < json_array_size(list) && !json_equal(json_array_get(list, at), item))
        at++;
    return at;
}

static void check_responses(const json_t *list, const json_t *sent) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        size_t partners = 0, at = position_in(sent, item);
        for (size_t other = 0; other < json_array_size(list); other++)
            partners += is(json_array_get(list, other), "call_id", text_at(item, "call_id"));
        assert_true(!*text_at(item, "call_id") || partners == 2);
        if (is(item, "type", "reasoning"))
            assert_true(json_equal(json_array_get(list, i + 1), json_array_get(sent, at + 1)));
        if (is(json_array_get(sent, at - 1), "type", "reasoning"))
            assert_true(json_equal(json_array_get(list, i - 1), json_array_get(sent, at - 1)));
    }
}

static void check_messages(const json_t *list) {
    assert_true(is(json_array_get(list, 0), "role", "user"));
    for (size_t i = 0; i <= json_array_size(list); i++) {
        const json_t *before = json_object_get(json_array_get(list, i - 1), "content");
        const json_t *parts = json_object_get(json_array_get(list, i), "content");
        size_t answered = 0;
        for (size_t p = 0; p < json_array_size(before); p++) {
            if (!is(json_array_get(before, p), "type", "tool_use"))
                continue;
            assert_true(is(json_array_get(before, 0), "type", "thinking"));
            assert_string_equal(text_at(json_array_get(before, p), "id"),
                                text_at(json_array_get(parts, answered++), "tool_use_id"));
        }
        for (; answered < json_array_size(parts); answered++)
            assert_false(is(json_array_get(parts, answered), "type", "tool_result"));
    }
}

static const char *list_name(enum api api) {
    return api == API_RESPONSES ? "input" : "messages";
}

static char *request_with(const struct author *a, json_t *list, json_t *items) {
    json_t *body = json_pack("{sO}", list_name(a->api), list);
    if (items)
        json_object_set_new(body, "pacer", json_pack("{sO}", "context", items));
    char *text = json_dumps(body, a->is_pretty ? JSON_INDENT(1) : JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(body);
    return text;
}

static int64_t tokens_in(const struct pack_options *options, struct span body) {
    struct jdoc doc = {.max_depth = 32};
    struct request_facts facts;
    const struct jnode *json = jdoc_scan(&doc, body);
    assert_non_null(json);
    request_count(options->api, json, &options->counter, &facts);
    jdoc_free(&doc);
    return facts.input_tokens;
}

static struct pack_options options_for(enum api api, int64_t cap) {
    return (struct pack_options){.api = api,
                                 .settings = {.max_items = NONE, .max_tool_result_tokens = NONE},
                                 .cuts_history = true,
                                 .caps = {cap},
                                 .cap_count = 1,
                                 .json_depth = 32};
}

/* System messages and the newest turn are all there; a user's message may have been added to. */
static void check_result(const struct author *a, struct span body, bool keeps_all) {
    json_t *request = json_loadb(body.at, body.len, JSON_REJECT_DUPLICATES, NULL);
    const json_t *list = json_object_get(request, list_name(a->api));
    assert_int_equal(json_object_size(request), 1);
    if (a->api == API_CHAT)
        check_chat(list);
    else if (a->api == API_RESPONSES)
        check_responses(list, a->list);
    else
        check_messages(list);
    size_t count = json_array_size(list), staying = 0;
    for (size_t i = 0; i < json_array_size(a->list); i++) {
        const json_t *sent = json_array_get(a->list, i);
        if (!keeps_all && i < a->newest_turn && !is(sent, "role", "system"))
            continue;
        staying++;
        assert_true(is(sent, "role", "user") || position_in(list, sent) < count);
    }
    assert_true(count >= staying);
    json_decref(request);
}

static enum pack_verdict check_cap(const struct author *a, const struct pack_options *options,
                                   const char *text, int64_t whole, int64_t least) {
    struct packed packed;
    struct buf summed = buf_with_limit(MIB);
    int64_t cap = options->caps[0];
    enum pack_verdict verdict = pack_request(options, span_of(text), NULL, &packed);
    assert_int_equal(verdict, cap >= least ? PACK_FITS : PACK_TOO_LARGE);
    struct span body = packed.body.len ? buf_span(&packed.body) : span_of(text);
    assert_int_equal(tokens_in(options, body), packed.facts.input_tokens);
    if (packed.slot.tokens) {
        assert_true(packed.transcript.len > 0);
        pack_add_summary(options, body, packed.slot, span_of(text), &summed);
        body = buf_span(&summed);
    }
    assert_true(verdict != PACK_FITS || tokens_in(options, body) <= cap);
    check_result(a, body, cap >= whole || !options->cuts_history);
    if (cap >= whole)
        assert_true(packed.dropped.len == 0 && (packed.body.len == 0 || strstr(text, "pacer")));
    if (strstr(text, "pacer"))
        assert_true(span_contains(body, "[1] m"));
    buf_free(&summed);
    packed_free(&packed);
    return verdict;
}

static int64_t tokens_under(struct pack_options options, int64_t cap, const char *text) {
    struct packed packed;
    options.caps[0] = cap;
    pack_request(&options, span_of(text), NULL, &packed);
    packed_free(&packed);
    return packed.facts.input_tokens;
}

static void every_cap_gives_a_valid_request_or_a_refusal(void **state) {
    (void)state;
    size_t verdicts[2] = {0};
    for (uint64_t seed = 0; seed < 90; seed++) {
        struct author a = {.random = {seed}, .api = routes[seed % 3], .list = json_array()};
        a.is_pretty = below(&a, 2);
        for (int turns = below(&a, 7); turns >= 0; turns--)
            add_turn(&a, turns > 0);
        json_t *items = seed % 2 ? json_array() : NULL;
        for (int i = 0; items && i < 5; i++)
            json_array_append_new(items, json_pack("{sosisb}", "text", words(&a), "priority",
                                                   below(&a, 3), "required", i == 0));
        char *text = request_with(&a, a.list, items);
        struct pack_options options = options_for(a.api, 0);
        options.cuts_history = below(&a, 5) > 0;
        options.counter.per_mille = below(&a, 2) ? 0 : 600 + below(&a, 900);
        options.transcript_limit = below(&a, 2) ? 0 : KIB;
        int64_t whole = tokens_under(options, 1000000, text),
                least = tokens_under(options, 1, text);
        for (int64_t cap = MAX(least - 3, 1); cap < whole + 3;) {
            options.caps[0] = cap;
            verdicts[check_cap(&a, &options, text, whole, least)]++;
            cap +=
                cap < least + 2 || cap > whole - 3 ? 1 : 1 + below(&a, (int)MIN(whole - cap, 40));
        }
        free(text);
        json_decref(items);
        json_decref(a.list);
    }
    assert_true(verdicts[PACK_FITS] > 1000 && verdicts[PACK_TOO_LARGE] > 100);
}

static void a_growing_conversation_keeps_its_cut_for_several_turns(void **state) {
    (void)state;
    for (size_t r = 0; r < COUNT(routes); r++) {
        struct author a = {.random = {r}, .api = routes[r], .list = json_array()};
        struct pack_options options = options_for(a.api, 5000);
        size_t cuts = 0, moves = 0, dropped = 0;
        for (int turn = 0; turn < 140; turn++) {
            add_turn(&a, true);
            char *text = request_with(&a, a.list, NULL);
            struct packed packed;
            assert_int_equal(pack_request(&options, span_of(text), NULL, &packed), PACK_FITS);
            if (packed.body.len) {
                json_t *request = json_loads(buf_text(&packed.body), 0, NULL);
                size_t now = json_array_size(a.list) -
                             json_array_size(json_object_get(request, list_name(a.api)));
                cuts++;
                moves += now != dropped;
                dropped = now;
                assert_true(packed.facts.input_tokens > options.caps[0] / 3);
                json_decref(request);
            }
            packed_free(&packed);
            free(text);
        }
        assert_true(cuts > 50 && moves * 4 < cuts);
        json_decref(a.list);
    }
}

static void a_result_whose_call_the_provider_holds_stays(void **state) {
    (void)state;
    struct pack_options options = options_for(API_RESPONSES, 1);
    struct packed packed;
#define START "{\"input\":[{\"type\":\"function_call_output\",\"call_id\":\"c\"}," ANSWER
#define ANSWER "{\"role\":\"assistant\",\"content\":\"yes\"},"
#define END "{\"role\":\"user\",\"content\":\"new\"}]}"
    pack_request(&options, SPAN(START "{\"role\":\"user\",\"content\":\"old\"}," ANSWER END), NULL,
                 &packed);
    assert_span_equal(buf_span(&packed.body), START END);
    packed_free(&packed);
}

/* Single quotes stand for double ones. */
static enum pack_verdict pack_text(const struct pack_options *options, const char *text,
                                   struct packed *packed) {
    char *body = strdup(text);
    for (char *quote = body; (quote = strchr(quote, '\''));)
        *quote = '"';
    enum pack_verdict verdict = pack_request(options, span_of(body), NULL, packed);
    free(body);
    return verdict;
}

#define TEN "one two three four five six seven eight nine ten "
#define LONG TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN
#define USER(text) "{'role':'user','content':'" text "'}"
#define SAID "{'role':'assistant','content':'yes'}"
#define CALL "{'role':'assistant','content':[{'type':'tool_use','id':'c'}]}"
#define RESULT(text) "{'role':'user','content':[{'type':'tool_result','content':'" text "'}]}"
#define ITEMS "'pacer':{'context':[{'text':'a fact'}]},"

static void a_document_and_its_question_are_one_turn(void **state) {
    (void)state;
    static const char *const bodies[] = {
        "{'messages':[" USER(LONG) "," USER("Sum it up") "]}",
        "{'messages':[" USER("hi") "," SAID "," USER(LONG) "," USER("Sum it up") "]}",
        "{'messages':[" USER(LONG) ",{'role':'system','content':'Be brief'}," USER("Well?") "]}",
        "{'messages':[" USER("Read it") "," CALL "," RESULT(LONG) "," USER("Sum it up") "]}",
        "{'messages':[" USER(LONG) "," USER("Look it up") "," CALL "," RESULT("7") "]}",
    };
    struct pack_options options = options_for(API_CHAT, 60);
    for (size_t i = 0; i < COUNT(bodies); i++) {
        struct packed packed;
        assert_int_equal(pack_text(&options, bodies[i], &packed), PACK_TOO_LARGE);
        packed_free(&packed);
    }
}

static void it_says_when_the_past_was_edited(void **state) {
    (void)state;
    static const struct {
        const char *body;
        bool edits_past;
    } rows[] = {
        {"{'messages':[" USER(LONG LONG) "," SAID "," USER("new") "]}", true},
        {"{'messages':[" USER("q") "," CALL "," RESULT(LONG) "," SAID "," USER("new") "]}", true},
        {"{'messages':[" USER("q") "," CALL "," RESULT(LONG) "]}", false},
        {"{" ITEMS "'messages':[" USER("q") "]}", false},
        {"{" ITEMS "'messages':[" USER("q") "," CALL "," RESULT("7") "]}", true},
        {"{'pacer':{'tools':['a']},'tools':[{'name':'a'}],'messages':[" USER("q") "]}", false},
        {"{'pacer':{'tools':['a']},'tools':[{'name':'b'}],'messages':[" USER("q") "]}", true},
        {"{'pacer':{'tools':['a']},'tools':[{'name':'a'},{'name':'b'}],'messages':[]}", true},
    };
    struct pack_options options = options_for(API_MESSAGES, 150);
    options.settings.max_tool_result_tokens = 20;
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct packed packed;
        assert_int_equal(pack_text(&options, rows[i].body, &packed), PACK_FITS);
        assert_true(packed.body.len > 0);
        assert_int_equal(packed.edits_past, rows[i].edits_past);
        packed_free(&packed);
    }
}

static void a_clip_never_shortens_a_word_or_number(void **state) {
    (void)state;
    static const char *const endings[] = {"owes", "12,000.50",  "or",     "12 000",
                                          "by",   "2026-03-01", "unless", "unsafe"};
    const struct span text = SPAN("owes 12,000.50 or 12 000 by 2026-03-01 unless unsafe");
    size_t longest = 0;
    for (int64_t room = 1; room < 4000; room += 10) {
        struct span kept = span_trim(clip_text(NULL, text, room));
        bool is_whole = kept.len == 0;
        for (size_t i = 0; i < COUNT(endings); i++)
            is_whole |= span_ends(kept, endings[i]);
        if (!is_whole)
            fail_msg("%.*s", SPAN_ARG(kept));
        longest = MAX(longest, kept.len);
    }
    assert_int_equal(longest, text.len);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cap_gives_a_valid_request_or_a_refusal),
        cmocka_unit_test(a_growing_conversation_keeps_its_cut_for_several_turns),
        cmocka_unit_test(a_document_and_its_question_are_one_turn),
        cmocka_unit_test(it_says_when_the_past_was_edited),
        cmocka_unit_test(a_clip_never_shortens_a_word_or_number),
        cmocka_unit_test(a_result_whose_call_the_provider_holds_stays)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
