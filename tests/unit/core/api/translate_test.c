#include "answers.h"

#include "core/api/codec.h"
#include "core/api/translator.h"

static const struct request_shape plain = {.max_output_tokens = NONE};

#define ASK "{'role':'user','content':'secret'}"
#define TEXT(text) "{'type':'text','text':'" text "'}"
#define TURN(role, blocks) "{'role':'" role "','content':[" blocks "]}"
#define ASKED TURN("user", TEXT("secret"))
#define TOOLS "'tools':[{'type':'function','function':{'name':'f'}}]"
#define TOOLED "'tools':[{'name':'f','input_schema':{'type':'object'}}]"
#define CALL(id, arguments) "{'id':'" id "','function':{'name':'f','arguments':'" arguments "'}}"
#define CALLS(calls) "{'role':'assistant','content':null,'tool_calls':[" calls "]}"
#define RESULT(id) "{'role':'tool','tool_call_id':'" id "','content':'ok'}"
#define USE(id, input) "{'type':'tool_use','id':'" id "','name':'f','input':" input "}"
#define USED(id) "{'type':'tool_result','tool_use_id':'" id "','content':[" TEXT("ok") "]}"
#define IMAGE(url) "{'type':'image_url','image_url':{'url':'" url "','detail':'low'}}"

static const char *translated(const char *body, const struct request_shape *shape) {
    struct buf out = buf_with_limit(MIB);
    struct error error;
    if (!codec_translate_request(API_CHAT, API_MESSAGES, scanned(body), shape, &out, &error))
        fail_msg("%s: %s", body, error.message);
    return keep(&out);
}

static void assert_passed_over(const char *body, const char *reason) {
    struct buf out = buf_with_limit(MIB);
    struct error error;
    if (codec_translate_request(API_CHAT, API_MESSAGES, scanned(body), &plain, &out, &error))
        fail_msg("%s became %s", body, buf_text(&out));
    buf_free(&out);
    assert_contains(error.message, reason);
    assert_null(strstr(error.message, "secret"));
}

/* clang-format off */
static void test_members(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {"'n':1,'seed':null,'frequency_penalty':0.0,'logprobs':false,'logit_bias':{},'stop':[],"
         "'temperature':1,'top_p':1.0,'store':true,'metadata':{'a':'b'},'service_tier':'flex',"
         "'modalities':['text'],'response_format':{'type':'text'},'tool_choice':'auto',"
         "'parallel_tool_calls':false,'stream':false,'stream_options':{'include_usage':true}", ""},
        {"'temperature':0,'top_p':0.5,'stream':true", ",'temperature':0,'top_p':0.5,'stream':true"},
        {"'stop':'x','user':'u'", ",'stop_sequences':['x'],'metadata':{'user_id':'u'}"},
        {"'stop':['x','y']", ",'stop_sequences':['x','y']"},
        {TOOLS ",'tool_choice':'auto'", "," TOOLED},
        {TOOLS ",'tool_choice':'required'", "," TOOLED ",'tool_choice':{'type':'any'}"},
        {TOOLS ",'tool_choice':'none','parallel_tool_calls':false",
         "," TOOLED ",'tool_choice':{'type':'none'}"},
        {TOOLS ",'parallel_tool_calls':false",
         "," TOOLED ",'tool_choice':{'type':'auto','disable_parallel_tool_use':true}"},
        {TOOLS ",'tool_choice':{'type':'function','function':{'name':'f'}}",
         "," TOOLED ",'tool_choice':{'type':'tool','name':'f'}"},
        {"'tools':[{'function':{'name':'f','description':'d','strict':true,"
         "'parameters':{'properties':{'a':{'enum':[1,2]}}}}}]",
         ",'tools':[{'name':'f','description':'d','strict':true,"
         "'input_schema':{'type':'object','properties':{'a':{'enum':[1,2]}}}}]"},
        {"'response_format':{'type':'json_schema','json_schema':{'name':'n','description':'d',"
         "'schema':{'type':'object'}}}",
         ",'output_config':{'format':{'type':'json_schema',"
         "'schema':{'description':'d','type':'object'}}}"},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_same_json(
            translated(format("{'model':'m','messages':[" ASK "],%s}", rows[i][0]), &plain),
            format("{'model':'m','max_tokens':4096,'messages':[" ASKED "]%s}", rows[i][1]));
}

static void test_turns(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {ASK ",{'role':'assistant','content':' \\n'}," ASK,
         TURN("user", TEXT("secret") "," TEXT("secret"))},
        {ASK ",{'role':'assistant','content':null,'refusal':'no','annotations':[],'audio':null,"
         "'reasoning_content':'hm'}," ASK, ASKED "," TURN("assistant", TEXT("no")) "," ASKED},
        {TURN("user", IMAGE("https://h/i.png") "," IMAGE("data:image\\/png;base64,A\\/==")),
         TURN("user", "{'type':'image','source':{'type':'url','url':'https://h/i.png'}},"
              "{'type':'image','source':{'type':'base64','media_type':'image/png','data':'A/=='}}")},
        {ASK "," CALLS(CALL("a", "{\\'x\\':[1]}") "," CALL("b", "")) "," RESULT("b") ","
         RESULT("a") "," ASK,
         ASKED "," TURN("assistant", USE("a", "{'x':[1]}") "," USE("b", "{}")) ","
         TURN("user", USED("b") "," USED("a") "," TEXT("secret"))},
        /* Ids that Messages would refuse: not a word, and used twice. */
        {ASK "," CALLS(CALL("f.x:0", "") "," CALL("a", "")) "," RESULT("f.x:0") "," RESULT("a") ","
         CALLS(CALL("a", "")) "," RESULT("a"),
         ASKED "," TURN("assistant", USE("pacer_call_0", "{}") "," USE("a", "{}")) ","
         TURN("user", USED("pacer_call_0") "," USED("a")) ","
         TURN("assistant", USE("pacer_call_2", "{}")) "," TURN("user", USED("pacer_call_2"))},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_same_json(translated(format("{'messages':[%s]}", rows[i][0]), &plain),
                         format("{'max_tokens':4096,'messages':[%s]}", rows[i][1]));
}

static void test_what_would_lose_meaning(void **state) {
    (void)state;
    static const char *const members[][2] = {
        {"'n':2", "\"n\""}, {"'logprobs':true", "logprobs"}, {"'seed':0", "seed"},
        {"'logit_bias':{'1':5}", "logit_bias"}, {"'presence_penalty':0.1", "presence_penalty"},
        {"'audio':{'voice':'v'}", "audio"}, {"'modalities':['text','audio']", "modalities"},
        {"'temperature':1.5", "temperature"}, {"'top_p':'secret'", "top_p"}, {"'top_k':4", "top_k"},
        {"'reasoning_effort':'high'", "reasoning_effort"}, {"'web_search_options':{}", "web_search"},
        {"'response_format':{'type':'json_object'}", "response_format"}, {"'stop':['\\n']", "stop"},
        {"'stop':[1]", "stop"}, {"'tool_choice':'required'", "tool_choice"}, {"'tools':[1]", "tools"},
        {TOOLS ",'tool_choice':{'type':'allowed_tools'}", "tool_choice"},
        {"'tools':[{'type':'custom','custom':{'name':'c'}}]", "not a function"},
        {"'seed':null,'seed':1", "seed"}, {"'top_p':1,'top_p':0", "twice"},
    };
    static const char *const messages[][2] = {
        {"", "does not end"}, {ASK ",{'role':'assistant','content':'secret'}", "does not end"},
        {"{'role':'user','content':''}", "empty"}, {"{'role':'user','content':[7]}", "not a string"},
        {"{'role':'user','name':'secret','content':'a'}", "\"name\""},
        {"{'role':'secret','content':'a'}", "role"},
        {TURN("user", "{'type':'input_audio','input_audio':{}}"), "content part"},
        {TURN("system", IMAGE("https://h/")) "," ASK, "content part"},
        {TURN("user", IMAGE("data:image/svg+xml;base64,secret")), "JPEG"},
        {TURN("user", IMAGE("file:///secret")), "URL"},
        {ASK "," RESULT("secret"), "does not follow"},
        {ASK "," CALLS(CALL("a", "")) "," ASK, "no result"},
        {ASK "," CALLS(CALL("a", "") "," CALL("b", "")) "," RESULT("a"), "no result"},
        {ASK "," CALLS(CALL("a", "")) "," RESULT("a") "," RESULT("a"), "does not follow"},
        {ASK "," CALLS(CALL("a", "{secret")) "," RESULT("a"), "not a JSON object"},
    };
    for (size_t i = 0; i < COUNT(members); i++)
        assert_passed_over(format("{'messages':[" ASK "],%s}", members[i][0]), members[i][1]);
    for (size_t i = 0; i < COUNT(messages); i++)
        assert_passed_over(format("{'messages':[%s]}", messages[i][0]), messages[i][1]);
}
/* clang-format on */

static void test_the_shape_applies(void **state) {
    (void)state;
    struct request_shape shape = {
        .model = SPAN("x"), .max_output_tokens = 50, .instructions = SPAN("c"), .add_stream = true};
    const char *body = "{'model':'m','max_completion_tokens':70,'messages':[{'role':'system',"
                       "'content':'a'}," ASK "," TURN("developer", TEXT("b")) "]}";
    assert_same_json(translated(body, &shape),
                     "{'model':'x','max_tokens':50,'stream':true,'messages':[" ASKED "],"
                     "'system':[" TEXT("a") "," TEXT("b") "," TEXT("c") "]}");
    shape.max_output_tokens = 9000;
    assert_contains(translated(body, &shape), "\"max_tokens\":70,");
}

static void test_a_small_buffer_is_an_error(void **state) {
    (void)state;
    const char *body = "{'messages':[" ASK "," CALLS(CALL("a", "{\\'x\\':1}")) "," RESULT("a") "]}";
    size_t needed = strlen(translated(body, &plain));
    for (size_t limit = 0; limit < needed; limit++) {
        struct buf out = buf_with_limit(limit);
        struct error error;
        assert_false(
            codec_translate_request(API_CHAT, API_MESSAGES, scanned(body), &plain, &out, &error));
        assert_contains(error.message, "too large");
        buf_free(&out);
    }
}

static const char *as_chat_stream(const char *stream) {
    struct translator translator = translator_of(API_MESSAGES, API_CHAT, 7);
    struct buf out = buf_with_limit(MIB);
    struct event event;
    for (struct span rest = span_of(stream); next_event(&rest, &event);)
        translate_event(&translator, event.json, &out);
    return keep(&out);
}

static const char *as_chat_body(const char *message) {
    struct buf out = buf_with_limit(MIB);
    translate_whole(translator_of(API_MESSAGES, API_CHAT, 7), scanned(message), &out);
    return keep(&out);
}

static void test_a_whole_reply(void **state) {
    (void)state;
    assert_same_json(
        as_chat_body(
            "{'id':'i','model':'m','stop_reason':'tool_use','content':[{'type':'thinking',"
            "'thinking':'h'}," TEXT("a") "," TEXT("b") "," USE(
                "t", "{'x':[1.50]}") "],"
                                     "'usage':{'input_tokens':1,'cache_read_input_tokens':20,'"
                                     "output_tokens':5,"
                                     "'cache_creation_input_tokens':300,'output_tokens_details':"
                                     "{'thinking_tokens':2}}}"),
        "{'id':'i','object':'chat.completion','created':7,'model':'m','choices':[{'index':0,"
        "'logprobs':null,'finish_reason':'tool_calls','message':{'role':'assistant','content':'ab',"
        "'refusal':null,'reasoning_content':'h','tool_calls':[{'id':'t','type':'function',"
        "'function':{'name':'f','arguments':'{\\'x\\':[1.50]}'}}]}}],'usage':{'prompt_tokens':321,"
        "'completion_tokens':5,'total_tokens':326,'prompt_tokens_details':{'cached_tokens':20,"
        "'cache_write_tokens':300},'completion_tokens_details':{'reasoning_tokens':2}}}");
    static const char *const finishes[][2] = {{"end_turn", "stop"},
                                              {"stop_sequence", "stop"},
                                              {"max_tokens", "length"},
                                              {"refusal", "content_filter"}};
    for (size_t i = 0; i < COUNT(finishes); i++)
        assert_contains(as_chat_body(format("{'stop_reason':'%s'}", finishes[i][0])),
                        format("\"finish_reason\":\"%s\"", finishes[i][1]));
}

static void add_random_block(struct buf *out, int index, struct random *random) {
    static const struct atoms inputs[] = {{{0}, 0}, {{"{", "\\'a\\'", ":", "1.50", "}"}, 5}};
    static const char *const kinds[][2] = {{"{'type':'text','text':''}", "text"},
                                           {"{'type':'thinking','thinking':''}", "thinking"},
                                           {USE("t", "{}"), "partial_json"}};
    uint64_t kind = random_below(random, COUNT(kinds));
    struct atoms atoms =
        kind == 2 ? inputs[random_below(random, 2)] : random_atoms(random_next(random), random);
    buf_printf(out, "{'type':'content_block_start','index':%d,'content_block':%s}\n", index,
               kinds[kind][0]);
    add_pieces(
        out,
        format("{'type':'content_block_delta','index':%d,'delta':{'%s':'", index, kinds[kind][1]),
        &atoms, "'}}\n", random);
    buf_printf(out, "{'type':'ping'}\n{'type':'content_block_stop','index':%d}\n", index);
}

static void test_any_stream_translates_as_its_whole_reply_does(void **state) {
    (void)state;
    struct random random = {3};
    for (int round = 0; round < 300; round++) {
        struct buf lines = buf_with_limit(MIB);
        buf_add_text(&lines, "{'type':'message_start','message':{'id':'i','model':'m',"
                             "'usage':{'input_tokens':4,'output_tokens':1}}}\n");
        for (int index = 0; index < round % 6; index++)
            add_random_block(&lines, index, &random);
        buf_add_text(&lines, "{'type':'message_delta','delta':{'stop_reason':'max_tokens'},"
                             "'usage':{'output_tokens':9}}\n");
        const char *broken = keep(&lines);
        const char *stream = stream_of(format("%s{'type':'message_stop'}\n", broken));
        assert_whole_stream(API_CHAT, as_chat_stream(stream));
        assert_same_json(assembled(API_CHAT, as_chat_stream(stream)),
                         as_chat_body(assembled(API_MESSAGES, stream)));
        assert_null(strstr(as_chat_stream(stream_of(broken)), "\"finish_reason\":\""));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_members),
        cmocka_unit_test(test_turns),
        cmocka_unit_test(test_what_would_lose_meaning),
        cmocka_unit_test(test_the_shape_applies),
        cmocka_unit_test(test_a_small_buffer_is_an_error),
        cmocka_unit_test(test_a_whole_reply),
        cmocka_unit_test(test_any_stream_translates_as_its_whole_reply_does),
    };
    return cmocka_run_group_tests(tests, NULL, answers_teardown);
}
