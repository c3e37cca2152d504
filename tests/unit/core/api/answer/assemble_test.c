#include "answers.h"

#define CHUNK(choices)                                                                             \
    "{'id':'c','object':'chat.completion.chunk','created':7,'model':'m','choices':[" choices "]}"  \
    "\n"
#define DELTA(members) CHUNK("{'index':0,'delta':{" members "},'finish_reason':null}")
#define CALLS(calls) DELTA("'tool_calls':[" calls "]")
#define STOP CHUNK("{'index':0,'delta':{},'finish_reason':'stop'}")
#define CHAT_HEAD "{'id':'c','object':'chat.completion','created':7,'model':'m','choices':["
#define CHOICE(index, message)                                                                     \
    "{'index':" index                                                                              \
    ",'logprobs':null,'finish_reason':'stop','message':{'role':'assistant'," message "}}"
#define CHAT(message) CHAT_HEAD CHOICE("0", message) "]}"
#define CALL(id, name, arguments)                                                                  \
    "{'id':'" id "','type':'function','function':{'name':'" name "','arguments':'" arguments "'}}"
#define ONLY_CALLS(calls) CHAT("'content':null,'refusal':null,'tool_calls':[" calls "]")

#define START                                                                                      \
    "{'type':'message_start','message':{'id':'m','type':'message','role':'assistant',"             \
    "'content':[],'stop_reason':null,'usage':{'input_tokens':5,'output_tokens':1}}}\n"
#define BLOCK(index, block)                                                                        \
    "{'type':'content_block_start','index':" #index ",'content_block':" block "}\n"
#define GROW(index, delta) "{'type':'content_block_delta','index':" #index ",'delta':" delta "}\n"
#define END(reason)                                                                                \
    "{'type':'message_delta','delta':{'stop_reason':'" reason "','stop_sequence':null},"           \
    "'usage':{'input_tokens':null,'output_tokens':9}}\n{'type':'message_stop'}\n"
#define MESSAGE(reason, blocks)                                                                    \
    "{'id':'m','type':'message','role':'assistant','stop_reason':'" reason "',"                    \
    "'stop_sequence':null,'usage':{'input_tokens':5,'output_tokens':9},'content':[" blocks "]}"
#define TOOL_USE(input) "{'type':'tool_use','id':'t','name':'f','input':" input "}"
#define CUT_INPUT BLOCK(0, TOOL_USE("{}")) GROW(0, "{'partial_json':'{\\'a\\':'}")

/* clang-format off */
static const struct {
    enum api api;
    const char *events, *whole; /* NULL if the events make no reply */
} cases[] = {
    {API_CHAT, /* Azure's first chunk, a repeated role, padding, and usage */
     "{'id':'','object':'','created':0,'model':'','choices':[],'prompt_filter_results':[{}]}\n"
     DELTA("'role':'assistant','content':'','refusal':null") DELTA("'role':'assistant','content':'a'")
     ": comment\n" DELTA("'content':'b'") STOP
     "{'id':'d','choices':[],'obfuscation':'x','usage':{'total_tokens':3},'tier':'flex'}\n[DONE]\n",
     CHAT_HEAD CHOICE("0", "'content':'ab','refusal':null")
     "],'usage':{'total_tokens':3},'tier':'flex','prompt_filter_results':[{}]}"},
    {API_CHAT, DELTA("'content':'','refusal':'N'") DELTA("'refusal':'o'") STOP,
     CHAT("'content':null,'refusal':'No'")},
    {API_CHAT,
     DELTA("'reasoning':'a','reasoning_content':'a'") DELTA("'reasoning':'b','reasoning_content':'b'")
     DELTA("'content':'c','annotations':[{'n':1}]") DELTA("'annotations':[{'n':2}]") STOP,
     CHAT("'reasoning':'ab','reasoning_content':'ab','content':'c','refusal':null,"
          "'annotations':[{'n':1},{'n':2}]")},
    {API_CHAT, /* calls that interleave, one without arguments */
     DELTA("'content':''") CALLS("{'index':0,'id':'a','function':{'name':'f','arguments':'{'}}")
     CALLS("{'index':1,'id':'b','type':'function','function':{'name':'g'}}")
     CALLS("{'index':0,'id':'a','function':{'name':'f','arguments':'}'}}") STOP,
     ONLY_CALLS(CALL("a", "f", "{}") "," CALL("b", "g", ""))},
    {API_CHAT, /* Gemini */
     CALLS(CALL("a", "f", "1") "," CALL("", "g", "2")) CALLS("{'function':{'arguments':'3'}}")
     CALLS("{'id':'c','function':{'name':'f'},'extra_content':{'google':{'s':'x'}}}") STOP,
     ONLY_CALLS(CALL("a", "f", "1") "," CALL("", "g", "23") ",{'id':'c','type':'function',"
                "'function':{'name':'f','arguments':''},'extra_content':{'google':{'s':'x'}}}")},
    {API_CHAT, /* index 0 for every call */
     CALLS("{'index':0,'id':'a','function':{'name':'f','arguments':'1'}}")
     CALLS("{'index':0,'id':'b','function':{'name':'f'}}")
     CALLS("{'index':0,'function':{'arguments':'2'}}") STOP,
     ONLY_CALLS(CALL("a", "f", "1") "," CALL("b", "f", "2"))},
    {API_CHAT, DELTA("'content':'a'") DELTA("'content':[{'n':1}]") DELTA("'content':'b'") STOP,
     CHAT("'refusal':null,'content':[{'type':'text','text':'a'},{'n':1},{'type':'text','text':'b'}]")},
    {API_CHAT,
     CHUNK("{'index':0,'delta':{'content':'a'},'logprobs':{'content':[{'bytes':[97]}],'refusal':null}}")
     CHUNK("{'index':0,'delta':{'content':'b'},'logprobs':{'content':[{'bytes':[98]}]}}")
     CHUNK("{'index':0,'delta':{},'logprobs':null,'finish_reason':'length'}"),
     CHAT_HEAD "{'index':0,'finish_reason':'length','message':{'role':'assistant','content':'ab',"
     "'refusal':null},'logprobs':{'content':[{'bytes':[97]},{'bytes':[98]}],'refusal':null}}]}"},
    {API_COMPLETIONS,
     CHUNK("{'index':0,'text':'a','logprobs':{'tokens':['a'],'token_logprobs':[-1.5]}}")
     CHUNK("{'index':0,'text':'b','logprobs':{'tokens':['b'],'token_logprobs':[ -2 ]},"
           "'finish_reason':'stop'}"),
     "{'id':'c','object':'text_completion','created':7,'model':'m','choices':[{'index':0,"
     "'text':'ab','finish_reason':'stop','logprobs':{'tokens':['a','b'],'token_logprobs':[-1.5,-2]}}]}"},
    {API_CHAT, "{'choices':[]}\n", NULL},
    {API_CHAT, CHUNK("{'index':4000000000,'delta':{}}"), NULL},

    {API_MESSAGES,
     START BLOCK(0, "{'type':'thinking','thinking':'','signature':''}") GROW(0, "{'thinking':'h'}")
     GROW(0, "{'type':'signature_delta','signature':'s'}") "{'type':'ping'}\n"
     BLOCK(1, "{'type':'redacted_thinking','data':'x'}")
     BLOCK(2, "{'type':'text','text':'','citations':null}") GROW(2, "{'citation':{'n':1}}")
     GROW(2, "{'citation':{'n':2}}") GROW(2, "{'type':'text_delta','text':'a'}")
     BLOCK(3, TOOL_USE("{}")) GROW(3, "{'partial_json':''}") END("tool_use"),
     MESSAGE("tool_use", "{'type':'thinking','thinking':'h','signature':'s'},"
             "{'type':'redacted_thinking','data':'x'},"
             "{'type':'text','text':'a','citations':[{'n':1},{'n':2}]}," TOOL_USE("{}"))},
    {API_MESSAGES, START END("end_turn"), MESSAGE("end_turn", "")},
    {API_MESSAGES, START CUT_INPUT END("max_tokens"), MESSAGE("max_tokens", TOOL_USE("{}"))},
    {API_MESSAGES, START CUT_INPUT END("tool_use"), NULL},
    {API_MESSAGES, START GROW(0, "{'text':'lost'}") END("end_turn"), NULL},
    {API_MESSAGES, END("end_turn"), NULL},

    {API_RESPONSES,
     "{'type':'response.output_item.done','item':{'n':1}}\n"
     "{'type':'response.incomplete','response':{'id':'r','output':[{'n':2}]}}\n",
     "{'id':'r','output':[{'n':2}]}"},
    {API_RESPONSES,
     "{'type':'response.output_item.done','item':{'n':1}}\n"
     "{'type':'response.output_item.done','item':{'n':2}}\n"
     "{'type':'response.completed','response':{'id':'r','error':null,'output':[]}}\n",
     "{'id':'r','error':null,'output':[{'n':1},{'n':2}]}"},
    {API_RESPONSES,
     "{'type':'response.output_text.delta','delta':'lost'}\n"
     "{'type':'response.completed','response':{'id':'r'}}\n", NULL},
    {API_RESPONSES, "{'type':'response.created','response':{'id':'r'}}\n", NULL},
};
/* clang-format on */

static void test_cases(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *stream = stream_of(cases[i].events);
        if (cases[i].whole)
            assert_same_json(assembled(cases[i].api, stream), cases[i].whole);
        else if (assembled_within(cases[i].api, stream, MIB))
            fail_msg("a reply came of %s", stream);
    }
}

static void test_any_limit_gives_the_whole_reply_or_none(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *stream = stream_of(cases[i].events), *whole = NULL;
        for (size_t limit = 0; cases[i].whole && !whole; limit += 37)
            if ((whole = assembled_within(cases[i].api, stream, limit)) != NULL)
                assert_same_json(whole, cases[i].whole);
    }
    const char *stream = stream_of(format(DELTA("'content':'%9000s'") STOP, ""));
    assert_null(assembled_within(API_CHAT, stream, 8000));
    assert_non_null(assembled_within(API_CHAT, stream, 12000));
}

static void test_spellings_stay(void **state) {
    (void)state;
    const char *events = START BLOCK(0, TOOL_USE("{}"))
        GROW(0, "{'partial_json':'{\\'n\\':[1.50,12345678901234567890'}")
            GROW(0, "{'partial_json':'],\\'s\\':\\'\\\\ud800\\'}'}") END("tool_use");
    assert_contains(assembled(API_MESSAGES, stream_of(events)),
                    "{\"n\":[1.50,12345678901234567890],\"s\":\"\\ud800\"}");
}

/* Merges lines at random, keeping the order of each side. */
static const char *shuffled(struct span one, struct span other, struct random *random) {
    struct buf out = buf_with_limit(MIB);
    while (one.len || other.len) {
        bool takes_one = one.len && (!other.len || random_below(random, 2));
        buf_add(&out, span_cut(takes_one ? &one : &other, '\n'));
        buf_add_char(&out, '\n');
    }
    return keep(&out);
}

static const char *random_choice(int index, struct random *random, const char **whole) {
    struct atoms text = random_atoms(random_next(random), random);
    struct atoms arguments = random_atoms(random_next(random), random);
    const char *open = format("{'id':'c','created':7,'model':'m','choices':[{'index':%d,", index);
    struct buf out = buf_with_limit(MIB);
    add_pieces(&out, format("%s'delta':{'content':'", open), &text, "'}}]}\n", random);
    buf_printf(&out, "%s'delta':{'tool_calls':[{'index':3,'id':'a','function':{'name':'f'}}]}}]}\n",
               open);
    add_pieces(&out, format("%s'delta':{'tool_calls':[{'index':3,'function':{'arguments':'", open),
               &arguments, "'}}]}}]}\n", random);
    buf_printf(&out, "%s'finish_reason':'stop'}]}\n", open);
    *whole = format(
        CHOICE("%d", "'content':'%s','refusal':null,'tool_calls':[" CALL("a", "f", "%s") "]"),
        index, joined(&text), joined(&arguments));
    return keep(&out);
}

static void test_any_split_of_a_chat_stream_gives_the_whole_reply(void **state) {
    (void)state;
    struct random random = {1};
    for (int round = 0; round < 200; round++) {
        const char *first, *second;
        struct span one = span_of(random_choice(0, &random, &first));
        struct span other = span_of(random_choice(1, &random, &second));
        assert_same_json(assembled(API_CHAT, stream_of(shuffled(one, other, &random))),
                         format(CHAT_HEAD "%s,%s]}", first, second));
    }
}

static void test_any_split_of_a_messages_stream_gives_the_whole_reply(void **state) {
    (void)state;
    const struct atoms input = {
        {"{", "\\'", "a", "\\'", ":", "\\'", "\\ud83d", "\\ude00", "\\\\", "n", "\\'", "}"}, 12};
    struct random random = {2};
    for (int round = 0; round < 200; round++) {
        struct atoms text = random_atoms(random_next(&random), &random);
        struct buf out = buf_with_limit(MIB);
        buf_add_text(&out, START BLOCK(0, "{'type':'text','text':''}"));
        add_pieces(&out, "{'type':'content_block_delta','index':0,'delta':{'text':'", &text,
                   "'}}\n", &random);
        buf_add_text(&out, BLOCK(1, TOOL_USE("{}")));
        add_pieces(&out, "{'type':'content_block_delta','index':1,'delta':{'partial_json':'",
                   &input, "'}}\n", &random);
        buf_add_text(&out, END("tool_use"));
        assert_same_json(
            assembled(API_MESSAGES, stream_of(keep(&out))),
            format(MESSAGE("tool_use", "{'type':'text','text':'%s'}," TOOL_USE("{'a':'😀\\n'}")),
                   joined(&text)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cases),
        cmocka_unit_test(test_any_limit_gives_the_whole_reply_or_none),
        cmocka_unit_test(test_spellings_stay),
        cmocka_unit_test(test_any_split_of_a_chat_stream_gives_the_whole_reply),
        cmocka_unit_test(test_any_split_of_a_messages_stream_gives_the_whole_reply),
    };
    return cmocka_run_group_tests(tests, NULL, answers_teardown);
}
