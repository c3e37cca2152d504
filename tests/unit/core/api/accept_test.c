#include "answers.h"

#include "core/api/accept.h"

#define SAYS(text) "{'message':{'content':'" text "'},'finish_reason':'stop'}"
#define CHAT(choices) "{'choices':[" choices "]}"
#define CALLS(name, arguments)                                                                     \
    CHAT("{'message':{'content':null,'tool_calls':[{'function':{'name':'" name "',"                \
         "'arguments':'" arguments "'}}]}}")
#define PARAMETERS "{'required':['n'],'properties':{'n':{'items':{'maximum':5},'format':'x'}}}"

static const char *const requests[API_COUNT] = {
    [API_CHAT] = "{'tools':[{'function':{'name':'f','parameters':" PARAMETERS "}},"
                 "{'custom':{'name':'free'}}],'functions':[{'name':'old'}]}",
    [API_COMPLETIONS] = "{}",
    [API_RESPONSES] = "{'tools':[{'name':'n','tools':[{'name':'f','parameters':" PARAMETERS "}]}]}",
    [API_EMBEDDINGS] = "{}",
    [API_MESSAGES] = "{'tools':[{'name':'f','input_schema':" PARAMETERS "}]}",
};

/* `problem` is NULL for a reply that passes. */
static void assert_verdict(struct accept_settings settings, enum api api, const char *reply,
                           const char *problem) {
    struct error why = {""};
    struct accept *accept = accept_new(&settings, &why);
    assert_non_null(accept);
    bool passed = accept_check(accept, api, scanned(requests[api]), scanned(reply), &why);
    accept_free(accept);
    if (passed != !problem)
        fail_msg("the wrong verdict on %.200s: %s", reply, why.message);
    assert_contains(why.message, problem ? problem : "");
    assert_null(strstr(why.message, "secret"));
}

/* clang-format off */
static void test_checks(void **state) {
    (void)state;
    const struct accept_settings json = {.json = true}, finished = {.finished = true},
        tools = {.tool_calls = true, .json = true},
        schema = {.schema_json = "{\"items\":{\"maximum\":5},\"additionalProperties\":false}"},
        regexes = {.regex = "^é.", .not_regex = "(?i)SECRET"};
    const struct {
        struct accept_settings settings;
        enum api api;
        const char *reply, *problem;
    } rows[] = {
        {json, API_CHAT, CHAT(SAYS(" {\\'a\\':1}\\n")), NULL},
        {json, API_CHAT, CHAT(SAYS("1") "," SAYS("secret")), "accept.json: choice 2 is not JSON"},
        {json, API_CHAT, CHAT("{'message':{'refusal':'1'}}"), "is not JSON"},
        {json, API_CHAT, CHAT(""), "no answer"},
        {json, API_CHAT, CALLS("any", ""), NULL},
        {json, API_EMBEDDINGS, "{}", NULL},
        {json, API_MESSAGES, "{'content':[{'type':'thinking','thinking':'x'},"
         "{'type':'text','text':'['},{'type':'text','text':']'}]}", NULL},
        {json, API_RESPONSES, "{'output':[{'type':'reasoning','content':[{'text':'x'}]},"
         "{'type':'message','content':[{'type':'output_text','text':'[]'}]}]}", NULL},
        {schema, API_COMPLETIONS, CHAT("{'text':'[5]'}"), NULL},
        {schema, API_COMPLETIONS, CHAT("{'text':'[6]'}"), "accept.schema: the answer fails the schema at #/items/maximum"},
        {schema, API_CHAT, CHAT(SAYS("{\\'secret\\':1}")), "#/additionalProperties"},
        {schema, API_CHAT, CHAT(SAYS("secret")), "accept.schema: the answer is not JSON"},
        {regexes, API_CHAT, CHAT(SAYS("\\u00e9😀\xff")), NULL},
        {regexes, API_CHAT, CHAT(SAYS("secret")), "accept.regex"},
        {regexes, API_CHAT, CHAT(SAYS("é\\u0000\\u0073ecret")), "accept.not_regex"},
        {finished, API_CHAT, CHAT(SAYS("")), NULL},
        {finished, API_CHAT, CHAT("{'finish_reason':'length'}"), "token cap"},
        {finished, API_COMPLETIONS, CHAT("{'finish_reason':'content_filter'}"), "filter"},
        {finished, API_MESSAGES, "{'stop_reason':'max_tokens'}", "token cap"},
        {finished, API_MESSAGES, "{'stop_reason':'refusal'}", "filter"},
        {finished, API_RESPONSES, "{'incomplete_details':{'reason':'max_output_tokens'}}", "token cap"},
        {finished, API_RESPONSES, "{'status':'incomplete'}", "incomplete"},
        {tools, API_CHAT, CHAT(SAYS("1")), NULL},
        {tools, API_CHAT, CALLS("f", "{\\'n\\':[5]}"), NULL},
        {tools, API_CHAT, CALLS("f", "{\\'n\\':[6]}"), "#/properties/n/items/maximum"},
        {tools, API_CHAT, CALLS("f", "[secret"), "not a JSON object"},
        {tools, API_CHAT, CALLS("secret", "{}"), "did not offer"},
        {tools, API_CHAT, CHAT("{'message':{'tool_calls':[{'custom':{'name':'free','input':'x'}}]}}"), NULL},
        {tools, API_CHAT, CHAT("{'message':{'function_call':{'name':'old','arguments':'{}'}}}"), NULL},
        {tools, API_MESSAGES, "{'content':[{'type':'tool_use','name':'f','input':{'n':[5]}},"
         "{'type':'tool_use','name':'f','input':{'n':[6]}}]}", "(number 2)"},
        {tools, API_MESSAGES, "{'content':[{'type':'text','text':'secret'},"
         "{'type':'tool_use','name':'f','input':{'n':1}}]}", "accept.json"},
        {tools, API_RESPONSES, "{'output':[{'type':'function_call','name':'f','arguments':'{}'}]}", "#/required/0"},
        {tools, API_RESPONSES, "{'output':[{'type':'computer_call'}]}", NULL},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        assert_verdict(rows[i].settings, rows[i].api, rows[i].reply, rows[i].problem);
}
/* clang-format on */

static void test_a_search_is_bounded_but_a_long_answer_is_fine(void **state) {
    (void)state;
    const char *reply = format(CHAT(SAYS("%100000sx")), "");
    assert_verdict((struct accept_settings){.regex = "^(.|\\n)*x$"}, API_CHAT, reply, NULL);
    assert_verdict((struct accept_settings){.not_regex = "( | )+[yz]"}, API_CHAT, reply,
                   "too much work");
    assert_verdict((struct accept_settings){.not_regex = " (?= *[yz])"}, API_CHAT, reply,
                   "too much work");
}

static void test_bad_settings_name_their_key(void **state) {
    (void)state;
    struct error error;
    assert_null(accept_new(&(struct accept_settings){.regex = "a", .not_regex = "("}, &error));
    assert_contains(error.message, "not_regex: missing closing parenthesis");
    assert_null(accept_new(&(struct accept_settings){.schema_json = "{\"if\":1}"}, &error));
    assert_contains(error.message, "schema: #/if is not a supported keyword");
}

static void test_the_newest_user_text(void **state) {
    (void)state;
    static const struct {
        enum api api;
        const char *body, *text;
    } rows[] = {
        {API_CHAT,
         "{'messages':[{'role':'user','content':'a'},{'role':'user','content':'\\u00e9'},"
         "{'role':'assistant','content':'c'}]}",
         "é"},
        {API_MESSAGES,
         "{'messages':[{'role':'user','content':[{'type':'text','text':'a'},{'type':'image'},"
         "{'type':'text','text':'b'}]},{'role':'user','content':[{'type':'tool_result'}]}]}",
         "a\nb"},
        {API_RESPONSES, "{'input':[{'role':'user','content':[{'type':'input_text','text':'a'}]}]}",
         "a"},
        {API_RESPONSES, "{'input':'abcdef'}", "abcd"},
        {API_COMPLETIONS, "{'prompt':['x','abcé']}", "abc"},
        {API_EMBEDDINGS, "{'input':[1,2]}", ""},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct buf out = buf_with_limit(KIB);
        buf_add_text(&out, "asked: ");
        request_add_newest_user_text(rows[i].api, scanned(rows[i].body), 4, &out);
        assert_string_equal(keep(&out), format("asked: %s", rows[i].text));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_checks),
        cmocka_unit_test(test_a_search_is_bounded_but_a_long_answer_is_fine),
        cmocka_unit_test(test_bad_settings_name_their_key),
        cmocka_unit_test(test_the_newest_user_text),
    };
    return cmocka_run_group_tests(tests, NULL, answers_teardown);
}
