#include "translations.h"

static const struct request_shape plain = {.max_output_tokens = NONE,
                                           .thinking = {EFFORT_UNSET, NONE}};

#define ASK "{'role':'user','content':'secret'}"
#define TEXT(text) "{'type':'text','text':'" text "'}"
#define TURN(role, blocks) "{'role':'" role "','content':[" blocks "]}"
#define ASKED TURN("user", TEXT("secret"))
#define TOOLS "'tools':[{'type':'function','function':{'name':'f'}}]"
#define TOOLED "'tools':[{'name':'f','input_schema':{'type':'object','properties':{}}}]"
#define CALL(id, arguments) "{'id':'" id "','function':{'name':'f','arguments':'" arguments "'}}"
#define CALLS(calls) "{'role':'assistant','content':null,'tool_calls':[" calls "]}"
#define RESULT(id) "{'role':'tool','tool_call_id':'" id "','content':'ok'}"
#define USE(id, input) "{'type':'tool_use','id':'" id "','name':'f','input':" input "}"
#define USED(id) "{'type':'tool_result','tool_use_id':'" id "','content':[" TEXT("ok") "]}"
#define IMAGE(url) "{'type':'image_url','image_url':{'url':'" url "','detail':'low'}}"

struct outcome {
    const char *body; /* NULL if the model is passed over */
    struct error error;
    struct translation translation; /* whose translator is the caller's to free */
};

static struct outcome attempt(enum api from, enum api to, const char *body,
                              const struct request_shape *shape) {
    struct outcome o = {
        .translation = {from, to, shape, .translator = translator_between(from, to)}};
    struct buf out = buf_with_limit(MIB);
    bool done = translate_request(&o.translation, scanned(body), &out, &o.error);
    const char *text = keep(&out);
    o.body = done ? text : NULL;
    return o;
}

static const char *between(enum api from, enum api to, const char *body,
                           const struct request_shape *shape, const char *dropped) {
    struct outcome o = attempt(from, to, body, shape);
    translator_free(o.translation.translator);
    if (!o.body)
        fail_msg("%s: %s", body, o.error.message);
    if (dropped)
        assert_string_equal(o.translation.dropped, dropped);
    return o.body;
}

static const char *translated(const char *body, const struct request_shape *shape) {
    return between(API_CHAT, API_MESSAGES, body, shape, NULL);
}

static void assert_passed_over(enum api from, enum api to, const char *body, const char *member) {
    struct outcome o = attempt(from, to, body, &plain);
    translator_free(o.translation.translator);
    if (o.body)
        fail_msg("%s became %s", body, o.body);
    assert_contains(o.error.message, format("\"%s\"", member));
    assert_null(strstr(o.error.message, "secret"));
}

/* clang-format off */
static void test_members(void **state) {
    (void)state;
    static const char *const rows[][3] = {
        {"'n':1,'seed':null,'frequency_penalty':0.0,'logprobs':false,'logit_bias':{},'stop':[],"
         "'temperature':1,'top_p':1.0,'store':false,'modalities':['text'],'tool_choice':'auto',"
         "'response_format':{'type':'text'},'parallel_tool_calls':false,'stream':false,"
         "'stream_options':{'include_usage':true}", "", ""},
        {"'store':true,'seed':0,'presence_penalty':0.1,'temperature':1.5", "",
         "store,temperature,seed,presence_penalty"},
        {"'temperature':0,'top_p':0.5,'stream':true", ",'temperature':0,'stream':true", "top_p"},
        {"'stop':'x','user':'u'", ",'stop_sequences':['x'],'metadata':{'user_id':'u'}", ""},
        {"'user':'a@b'", ",'metadata':{'user_id':"
         "'7508d8b5018ea640b85269861a101203f0c26900555268e930025dac844b0f35'}", ""},
        {"'reasoning_effort':'low','temperature':0",
         ",'thinking':{'type':'enabled','budget_tokens':1024},'max_tokens':5120", "temperature"},
        {TOOLS ",'tool_choice':'required','reasoning_effort':'low'",
         "," TOOLED ",'tool_choice':{'type':'any'}", "reasoning_effort"},
        {TOOLS ",'tool_choice':'none','parallel_tool_calls':false",
         "," TOOLED ",'tool_choice':{'type':'none'}", ""},
        {TOOLS ",'parallel_tool_calls':false",
         "," TOOLED ",'tool_choice':{'type':'auto','disable_parallel_tool_use':true}", ""},
        {TOOLS ",'tool_choice':{'type':'function','function':{'name':'f'}}",
         "," TOOLED ",'tool_choice':{'type':'tool','name':'f'}", ""},
        {"'tools':[{'function':{'name':'f'}},{'function':{'name':'g'}}],'tool_choice':{'type':"
         "'allowed_tools','allowed_tools':{'mode':'auto','tools':[{'function':{'name':'f'}}]}}",
         "," TOOLED, ""},
        {"'tools':[{'function':{'name':'f','description':'d','strict':true,"
         "'parameters':{'properties':{'a':{'enum':[1,2]}}}}}]",
         ",'tools':[{'name':'f','description':'d','strict':true,'input_schema':{'type':'object',"
         "'properties':{'a':{'enum':[1,2]}},'additionalProperties':false}}]", ""},
        {"'response_format':{'type':'json_schema','json_schema':{'name':'n','description':'d',"
         "'schema':{'type':'object','properties':{'minimum':{'oneOf':[{'minimum':1}]}}}}}",
         ",'output_config':{'format':{'type':'json_schema','schema':{'description':'d',"
         "'type':'object','additionalProperties':false,"
         "'properties':{'minimum':{'anyOf':[{'description':'minimum: 1'}]}}}}}", ""},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_same_json(
            between(API_CHAT, API_MESSAGES, format("{'model':'m','messages':[" ASK "],%s}", rows[i][0]),
                    &plain, rows[i][2]),
            format("{'model':'m','messages':[" ASKED "]%s%s}", rows[i][1],
                   strstr(rows[i][1], "max_tokens") ? "" : ",'max_tokens':4096"));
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
        {TURN("user", "{'type':'file','file':{'file_data':'data:text/plain;base64,YQoi'}}"),
         TURN("user", TEXT("a\\n\\'"))},
        {ASK "," CALLS(CALL("a", "{\\'x\\':[1]}") "," CALL("b", "")) "," RESULT("b") ","
         RESULT("a") "," ASK,
         ASKED "," TURN("assistant", USE("a", "{'x':[1]}") "," USE("b", "{}")) ","
         TURN("user", USED("a") "," USED("b") "," TEXT("secret"))},
        {ASK ",{'role':'assistant','content':'a'}",
         ASKED "," TURN("assistant", TEXT("a")) ",{'role':'user','content':'.'}"},
        /* Ids that Messages would refuse: not a word, and used twice. */
        {ASK "," CALLS(CALL("f.x:0", "") "," CALL("a", "")) "," RESULT("f.x:0") "," RESULT("a") ","
         CALLS(CALL("a", "")) "," RESULT("a"),
         ASKED "," TURN("assistant", USE("pacer_call_0", "{}") "," USE("a", "{}")) ","
         TURN("user", USED("pacer_call_0") "," USED("a")) ","
         TURN("assistant", USE("pacer_call_2", "{}")) "," TURN("user", USED("pacer_call_2"))},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_same_json(translated(format("{'model':'m','messages':[%s]}", rows[i][0]), &plain),
                         format("{'model':'m','max_tokens':4096,'messages':[%s]}", rows[i][1]));
}

static void test_what_would_change_the_contract(void **state) {
    (void)state;
    static const char *const members[][2] = {
        {"'n':2", "n"}, {"'logprobs':true", "logprobs"}, {"'audio':{'voice':'v'}", "audio"},
        {"'modalities':['text','audio']", "modalities"}, {"'stop':['\\n',true]", "stop"},
        {"'web_search_options':{}", "web_search_options"}, {"'tool_choice':'required'", "tool_choice"},
        {"'prompt_cache_retention':'in_memory'", "prompt_cache_retention"},
        {"'provider':{'zdr':true}", "provider"}, {"'seed':null,'n':1,'n':2", "n"},
    };
    static const char *const messages[][2] = {
        {"", "messages"}, 
        {"{'role':'user','content':''}", "messages"}, {"{'role':'user','content':[7]}", "content"},
        {"{'role':'secret','content':'a'}", "role"},
        {TURN("user", "{'type':'input_audio','input_audio':{'data':'AAAA'}}"), "input_audio"},
        {TURN("system", IMAGE("https://h/")) "," ASK, "image_url"},
        {TURN("user", IMAGE("data:image/svg+xml;base64,secret")), "image_url"},
        {ASK "," RESULT("secret"), "tool_call_id"},
        {ASK "," CALLS(CALL("a", "")) "," ASK, "tool_calls"},
        {ASK "," CALLS(CALL("a", "") "," CALL("b", "")) "," RESULT("a"), "tool_calls"},
        {ASK "," CALLS(CALL("a", "")) "," RESULT("a") "," RESULT("a"), "tool_call_id"},
        {ASK "," CALLS(CALL("a", "{secret")) "," RESULT("a"), "arguments"},
    };
    for (size_t i = 0; i < COUNT(members); i++)
        assert_passed_over(API_CHAT, API_MESSAGES,
                           format("{'messages':[" ASK "],%s}", members[i][0]), members[i][1]);
    for (size_t i = 0; i < COUNT(messages); i++)
        assert_passed_over(API_CHAT, API_MESSAGES, format("{'messages':[%s]}", messages[i][0]),
                           messages[i][1]);
    assert_passed_over(API_MESSAGES, API_CHAT, "{'messages':[" ASK "],'inference_geo':'us'}",
                       "inference_geo");
    assert_passed_over(API_MESSAGES, API_RESPONSES,
                       format("{'messages':[" ASK "],'stop_sequences':['%0200d']}", 0), "stop_sequences");
    assert_passed_over(API_MESSAGES, API_CHAT,
                       "{'messages':[" ASK ",{'role':'assistant','content':'{'}]}", "messages");
    assert_passed_over(API_RESPONSES, API_CHAT, "{'input':'a','tools':[{'type':'web_search'}]}",
                       "web_search");
    assert_passed_over(API_RESPONSES, API_CHAT, "{'input':[{'id':'a'}]}", "item_reference");
}

#define PICTURE "{'type':'image','source':{'type':'base64','media_type':'image/png','data':'AA'}}"
#define TOOL_LOOP "{'model':'m','max_tokens':99,'system':[" TEXT("a") "," TEXT("b") "]," \
    "'output_config':{'format':{'type':'json_schema','schema':{'type':'object'," \
    "'properties':{'x':{}}}}},'tool_choice':{'type':'any'}," TOOLED ",'messages':[" ASK "," \
    TURN("assistant", TEXT("c") "," USE("t", "{'x':1}")) "," \
    TURN("user", "{'type':'tool_result','tool_use_id':'t','content':[" TEXT("d") "," PICTURE "]}") "]}"
#define NARROWED "'name':'answer','strict':true,'schema':{'type':'object','properties':{'x':{}}," \
    "'required':['x'],'additionalProperties':false}"
#define FUNCTION "'name':'f','parameters':{'type':'object','properties':{}}"

static void test_a_tool_loop_reaches_both_of_openais_apis(void **state) {
    (void)state;
    assert_same_json(between(API_MESSAGES, API_CHAT, TOOL_LOOP, &plain, ""),
        "{'model':'m','response_format':{'type':'json_schema','json_schema':{" NARROWED "}},"
        "'tools':[{'type':'function','function':{" FUNCTION "}}],'tool_choice':'required',"
        "'messages':[{'role':'system','content':'a\\n\\nb'}," ASK ",{'role':'assistant',"
        "'content':'c','tool_calls':[{'id':'t','type':'function','function':{'name':'f',"
        "'arguments':'{\\'x\\':1}'}}]},{'role':'tool','tool_call_id':'t','content':'d'},"
        TURN("user", "{'type':'image_url','image_url':{'url':'data:image/png;base64,AA'}}") "]}");
    assert_same_json(between(API_MESSAGES, API_RESPONSES, TOOL_LOOP, &plain, ""),
        "{'model':'m','store':false,'max_output_tokens':99,'include':['reasoning.encrypted_content'],"
        "'text':{'format':{'type':'json_schema'," NARROWED "}},'tool_choice':'required',"
        "'tools':[{'type':'function','strict':false," FUNCTION "}],'instructions':'a\\n\\nb',"
        "'input':[" ASK ",{'role':'assistant','content':'c'},{'type':'function_call','call_id':'t',"
        "'name':'f','arguments':'{\\'x\\':1}'},{'type':'function_call_output','call_id':'t',"
        "'output':[{'type':'input_text','text':'d'},{'type':'input_image','detail':'auto',"
        "'image_url':'data:image/png;base64,AA'}]}]}");
}

static void test_thinking_fits_the_model_and_the_ceiling(void **state) {
    (void)state;
    static const struct {
        const char *asked;
        struct thinking ceiling;
        const char *effort;
    } rows[] = {
        {"'thinking':{'type':'enabled','budget_tokens':31999}", {EFFORT_UNSET, NONE}, "high"},
        {"'thinking':{'type':'enabled','budget_tokens':31999}", {EFFORT_UNSET, 9000}, "medium"},
        {"'thinking':{'type':'adaptive'},'output_config':{'effort':'max'}", {EFFORT_LOW, NONE}, "low"},
        {"'thinking':{'type':'disabled'}", {EFFORT_UNSET, NONE}, "minimal"},
    };
    struct request_shape shape = plain;
    shape.abilities = (struct abilities){.efforts = 0x1E, EFFORT_MEDIUM, .thinks_unasked = true};
    for (size_t i = 0; i < COUNT(rows); i++) {
        shape.thinking = rows[i].ceiling;
        assert_contains(between(API_MESSAGES, API_CHAT,
                                format("{'messages':[" ASK "],%s}", rows[i].asked), &shape, ""),
                        format("\"reasoning_effort\":\"%s\"", rows[i].effort));
    }
}

#define USES(blocks) "{'stop_reason':'tool_use','content':[" blocks "]}"

static const char *answer_to(enum api from, const char *request, const char *message) {
    struct outcome o = attempt(from, API_MESSAGES, request, &plain);
    assert_non_null(o.body);
    return translated_reply(o.translation.translator, API_MESSAGES, message);
}

static void test_tools_come_back_as_the_client_knows_them(void **state) {
    (void)state;
    const char *codex = "{'input':'a','tools':[{'type':'custom','name':'patch'},{'type':'web_search',"
        "'external_web_access':false},{'type':'tool_search','execution':'client'},"
        "{'type':'namespace','name':'mcp','tools':[{'type':'function','name':'f'}]}]}";
    static const char *const rows[][2] = {
        {"'patch','input':{'input':'a\\nb'}", "'name':'patch','input':'a\\nb'"},
        {"'mcp__f','input':{}", "'name':'f','namespace':'mcp','arguments':'{}'"},
        {"'tool_search','input':{'q':1}", "'execution':'client','arguments':{'q':1}"},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_contains(answer_to(API_RESPONSES, codex,
                                  format(USES("{'type':'tool_use','id':'t','name':%s}"), rows[i][0])),
                        requote(rows[i][1]));
    const char *old = answer_to(API_CHAT, "{'messages':[" ASK "],'functions':[{'name':'f'}]}",
                                USES(USE("a", "{}") "," USE("b", "{}")));
    assert_contains(old, requote("'function_call':{'name':'f','arguments':'{}'}},"
                                 "'logprobs':null,'finish_reason':'function_call'"));
    const char *json = answer_to(API_CHAT,
        "{'messages':[" ASK "],'response_format':{'type':'json_object'}}",
        USES("{'type':'tool_use','id':'t','name':'pacer_json_answer','input':{'x':1}}"));
    assert_contains(json, requote("'content':'{\\'x\\':1}'"));
    assert_contains(json, requote("'finish_reason':'stop'"));
}

#define ANSWER(input) "{'type':'tool_use','id':'t','name':'pacer_json_answer','input':" input "}"

static void test_an_answer_through_a_tool_is_nothing_but_json(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {TEXT("Here:") "," ANSWER("{'x':1}") "," TEXT("Done.") "," ANSWER("{'x':2}"), "{\\'x\\':1}"},
        {TEXT("{}"), "{}"},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_contains(answer_to(API_CHAT, "{'messages':[" ASK "],'response_format':{'type':'json_object'}}",
                                  format(USES("%s"), rows[i][0])),
                        requote(format("'content':'%s',", rows[i][1])));
}

#define SAID(text) "{'type':'response.output_text.delta','delta':'" text "'}\n"

static void test_pacer_cuts_at_the_stops_that_an_api_lacks(void **state) {
    (void)state;
    static const char *const rows[][3] = {
        {SAID("a\\u000a") SAID("\\u00e9") SAID("ND b") SAID("c"), TEXT("a"), "'\\n\xc3\xa9ND'"},
        {SAID("a\\n") SAID("b\\n\\u00e9"), TEXT("a\\nb\\n\xc3\xa9"), "null"},
        {SAID("xx") SAID("xy"), TEXT("x"), "'xxy'"},
        {SAID("xxy") "{'type':'response.output_item.added','item':{'type':'function_call','name':'f'}}\n",
         "", "'xxy'"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct outcome o = attempt(API_MESSAGES, API_RESPONSES,
            "{'messages':[" ASK "],'stop_sequences':['\\n\\u00e9ND','xxy','']}", &plain);
        const struct jnode *whole = scanned(assembled(API_MESSAGES, translated_reply(
            o.translation.translator, API_RESPONSES,
            stream_of(format("%s{'type':'response.completed','response':{'status':'completed'}}\n", rows[i][0])))));
        assert_same_json(format("[%.*s,%.*s]", SPAN_ARG(jnode_raw(jnode_get(whole, "content"))),
                                SPAN_ARG(jnode_raw(jnode_get(whole, "stop_sequence")))),
                         format("[[%s],%s]", rows[i][1], rows[i][2]));
    }
}

#define PIECE(index, rest) "{'choices':[{'delta':{'tool_calls':[{'index':" #index "," rest "}]}}]}\n"
#define BEGIN(index, id, text) PIECE(index, "'id':'" id "','function':{'name':'f','arguments':'" text "'}")
#define MORE(index, text) PIECE(index, "'function':{'arguments':'" text "'}")

static void test_calls_whose_pieces_are_interleaved(void **state) {
    (void)state;
    const char *stream = translated_reply(translator_between(API_MESSAGES, API_CHAT), API_CHAT,
        stream_of(BEGIN(0, "a", "{\\'x") BEGIN(1, "b", "{\\'y") MORE(1, "\\':2}") MORE(0, "\\':1}")
                  BEGIN(1, "c.d", "") "{'choices':[{'finish_reason':'stop'}]}\n[DONE]\n"));
    const struct jnode *whole = scanned(assembled(API_MESSAGES, stream));
    assert_same_json(format("%.*s", SPAN_ARG(jnode_raw(jnode_get(whole, "content")))),
        "[" USE("a", "{'x':1}") "," USE("b", "{'y':2}") "," USE("call_1_2", "{}") "]");
    assert_true(jnode_is(jnode_get(whole, "stop_reason"), "tool_use"));
}
/* clang-format on */

static const char *repeated(const char *piece, size_t count) {
    struct buf text = buf_with_limit(16 * MIB);
    while (count--)
        buf_add_text(&text, piece);
    return keep(&text);
}

/* Work that grows with the square of a list would stop every other call on the loop. */
static void test_long_lists_take_bounded_work(void **state) {
    (void)state;
    const char *tools = repeated("{'function':{'name':'f'}},", 2049);
    assert_passed_over(API_CHAT, API_MESSAGES,
                       format("{'messages':[" ASK "],'tools':[%s{}]}", tools), "tools");
    assert_passed_over(API_CHAT, API_MESSAGES,
                       format("{'messages':[" ASK "]," TOOLS
                              ",'tool_choice':{'type':'allowed_tools',"
                              "'mode':'auto','tools':[%s{}]}}",
                              tools),
                       "allowed_tools");
    assert_passed_over(API_CHAT, API_MESSAGES,
                       format("{'messages':[" ASK "," CALLS("%s" CALL("a", "")) ",%s%s" ASK "]}",
                              repeated(CALL("a", "") ",", 999), repeated(ASK ",", 2200),
                              repeated(RESULT("a") ",", 1000)),
                       "tool_calls");
    const char *silent = repeated("{'role':'assistant'},", 20000);
    assert_contains(
        translated(
            format("{'messages':[" ASK ",%s" TURN("assistant", TEXT("a")) "," ASK "]}", silent),
            &plain),
        requote(TURN("assistant", TEXT("a"))));
}

static void test_the_shape_applies(void **state) {
    (void)state;
    struct request_shape shape = {.model = SPAN("x"),
                                  .max_output_tokens = 50,
                                  .thinking = plain.thinking,
                                  .instructions = SPAN("c"),
                                  .add_stream = true};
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
        struct translation translation = {API_CHAT, API_MESSAGES, &plain,
                                          .translator = translator_between(API_CHAT, API_MESSAGES)};
        struct buf out = buf_with_limit(limit);
        struct error error;
        assert_false(translate_request(&translation, scanned(body), &out, &error));
        assert_contains(error.message, "too large");
        translator_free(translation.translator);
        buf_free(&out);
    }
}

static void test_a_seal_opens_only_unchanged_and_for_its_own(void **state) {
    (void)state;
    struct seal_key key = key_of("acme", "one");
    for (size_t len = 0; len < 4; len++) {
        struct span inside = {"abc", len}, seal = seal_make(&key, inside, &test_memory);
        assert_true(span_is_word(seal, "_-") && span_equal(seal_find(seal), seal));
        struct span opened = seal_open(&key, seal, &test_memory);
        assert_true(opened.at && span_equal(opened, inside));
        const struct seal_key others[] = {key_of("beta", "one"),
                                          key_of("acme", "two"),
                                          {&(struct digest){{2}}, key.tenant, key.issuer}};
        for (size_t i = 0; i < COUNT(others); i++)
            assert_null(seal_open(&others[i], seal, &test_memory).at);
        for (size_t at = strlen(SEAL_MARK); at < seal.len - 1; at++) {
            char *changed = (char *)arena_copy(&test_memory, seal).at;
            changed[at] = changed[at] == 'A' ? 'B' : 'A';
            assert_null(seal_open(&key, span_of(changed), &test_memory).at);
            assert_null(seal_open(&key, span_head(seal, at), &test_memory).at);
        }
    }
}

static const char *as_client(enum api client, const char *reply) {
    return translated_reply(translator_between(client, API_MESSAGES), API_MESSAGES, reply);
}

static void test_finish_reasons(void **state) {
    (void)state;
    static const char *const rows[][3] = {{"end_turn", "stop", "\"completed\""},
                                          {"stop_sequence", "stop", "\"completed\""},
                                          {"max_tokens", "length", "\"max_output_tokens\""},
                                          {"refusal", "content_filter", "\"content_filter\""},
                                          {"brand_new", "brand_new", "\"reason\":\"brand_new\""}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        const char *message = format("{'stop_reason':'%s','content':[]}", rows[i][0]);
        assert_contains(as_client(API_CHAT, message),
                        format("\"finish_reason\":\"%s\"", rows[i][1]));
        assert_contains(as_client(API_RESPONSES, message), rows[i][2]);
    }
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

static const char *message_member(const struct jnode *whole, const char *name) {
    const struct jnode *message = jnode_get(jnode_first(jnode_get(whole, "choices")), "message");
    return format("[%.*s]", SPAN_ARG(jnode_raw(jnode_get(message, name))));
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
        const char *whole = assembled(API_MESSAGES, stream);
        assert_same_json(assembled(API_CHAT, as_client(API_CHAT, stream)),
                         as_client(API_CHAT, whole));
        assert_whole_stream(API_RESPONSES, as_client(API_RESPONSES, stream));
        assert_null(strstr(as_client(API_CHAT, stream_of(broken)), "\"finish_reason\":\""));
        /* There and back, since each seal on the way is another. */
        const char *back = translated_reply(translator_between(API_CHAT, API_RESPONSES),
                                            API_RESPONSES, as_client(API_RESPONSES, stream));
        const struct jnode *one = scanned(assembled(API_CHAT, back)),
                           *other = scanned(as_client(API_CHAT, whole));
        static const char *const names[] = {"content", "reasoning_content"};
        for (size_t i = 0; i < COUNT(names); i++)
            assert_same_json(message_member(one, names[i]), message_member(other, names[i]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_members),
        cmocka_unit_test(test_turns),
        cmocka_unit_test(test_what_would_change_the_contract),
        cmocka_unit_test(test_a_tool_loop_reaches_both_of_openais_apis),
        cmocka_unit_test(test_thinking_fits_the_model_and_the_ceiling),
        cmocka_unit_test(test_tools_come_back_as_the_client_knows_them),
        cmocka_unit_test(test_an_answer_through_a_tool_is_nothing_but_json),
        cmocka_unit_test(test_pacer_cuts_at_the_stops_that_an_api_lacks),
        cmocka_unit_test(test_calls_whose_pieces_are_interleaved),
        cmocka_unit_test(test_long_lists_take_bounded_work),
        cmocka_unit_test(test_the_shape_applies),
        cmocka_unit_test(test_a_small_buffer_is_an_error),
        cmocka_unit_test(test_a_seal_opens_only_unchanged_and_for_its_own),
        cmocka_unit_test(test_finish_reasons),
        cmocka_unit_test(test_any_stream_translates_as_its_whole_reply_does),
    };
    return cmocka_run_group_tests(tests, NULL, answers_teardown);
}
