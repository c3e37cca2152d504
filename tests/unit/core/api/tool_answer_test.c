/* The first tool call of an answer, and the hash that finds it again in a request. */
#include "core/api/tool_answer.h"
#include "unit.h"

#define PIECE(members) "data: {'choices':[{'index':0,'delta':{'tool_calls':[{" members "}]}}]}\n\n"
#define FIRST(index) PIECE(index "'id':'a','function':{'name':'f','arguments':'{\\'x\\':'}")
#define REST(index) PIECE(index "'function':{'arguments':'1}'}")
#define SECOND(index) PIECE(index "'id':'b','function':{'name':'g','arguments':'{}'}")
#define FINISH "data: {'choices':[{'index':0,'delta':{},'finish_reason':'tool_calls'}]}\n\n"
#define BLOCK(index, id, input)                                                                    \
    "data: {'type':'content_block_start','index':" index ",'content_block':{'type':'tool_use',"    \
    "'id':'" id "','name':'f','input':" input "}}\n\n"
#define INPUT(index, text) "data: {'index':" index ",'delta':{'partial_json':'" text "'}}\n\n"
#define STOP "data: {'type':'message_delta'}\n\n"
#define ITEM "{'type':'function_call','call_id':'a','name':'f','arguments':'{\\'x\\':1}'}"

static struct span quoted(struct buf *out, const char *text) {
    for (buf_clear(out); *text; text++)
        buf_add_char(out, *text == '\'' ? '"' : *text);
    return buf_span(out);
}

static uint64_t hash_of(const char *json) {
    struct buf text = buf_with_limit(KIB);
    struct jdoc doc = {.max_depth = 8};
    const struct jnode *arguments = jdoc_scan(&doc, quoted(&text, json));
    assert_non_null(arguments);
    uint64_t hash = tool_hash_arguments(arguments);
    jdoc_free(&doc);
    buf_free(&text);
    return hash;
}

static void the_first_of_several_calls_is_read_from_any_stream(void **state) {
    (void)state;
    static const struct {
        enum api api;
        const char *events;
    } rows[] = {
        {API_CHAT, FIRST("'index':0,") SECOND("'index':1,") REST("'index':0,") FINISH},
        {API_CHAT, FIRST("") REST("") SECOND("") REST("") "data: [DONE]\n\n"},
        {API_MESSAGES, BLOCK("1", "a", "{}") INPUT("1", "") INPUT("1", "{\\'x\\':1}")
                           BLOCK("2", "b", "{}") INPUT("2", "{}") STOP},
        {API_MESSAGES, BLOCK("0", "a", "{'x':1}") STOP},
        {API_RESPONSES, "data: {'type':'response.output_item.done','item':" ITEM "}\n\n"
                        "data: {'type':'response.completed','response':{'output':[]}}\n\n"},
        {API_RESPONSES, "data: {'type':'response.completed','response':{'output':["
                        "{'type':'web_search_call','id':'w'}," ITEM "]}}\n\n"},
    };
    struct buf text = buf_with_limit(4 * KIB);
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct tool_answer answer;
        tool_answer_init(&answer, rows[i].api);
        tool_answer_read(&answer, quoted(&text, rows[i].events), true);
        assert_true(answer.is_complete);
        assert_string_equal(buf_text(&answer.id), "a");
        assert_string_equal(buf_text(&answer.name), "f");
        assert_int_equal(tool_answer_hash_arguments(&answer), hash_of("{'x':1}"));
        tool_answer_free(&answer);
    }
    buf_free(&text);
}

static void arguments_are_equal_by_their_values(void **state) {
    (void)state;
    assert_int_equal(hash_of("{'a':1,'b':['é']}"), hash_of("{ 'b': ['\\u00e9'], 'a': 1.0 }"));
    assert_int_equal(hash_of("{'a':1}"), hash_of("'{\\'a\\': 1}'"));
    assert_int_equal(hash_of("{}"), hash_of("''"));
    assert_int_not_equal(hash_of("{'a':12}"), hash_of("{'a':21}"));
    assert_int_not_equal(hash_of("{'a':1,'b':2}"), hash_of("{'a':2,'b':1}"));
    assert_int_not_equal(hash_of("{'a':[1,2]}"), hash_of("{'a':[2,1]}"));
    assert_int_not_equal(hash_of("{'a':true}"), hash_of("{'a':false}"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_of_several_calls_is_read_from_any_stream),
        cmocka_unit_test(arguments_are_equal_by_their_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
