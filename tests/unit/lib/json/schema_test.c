#include "answers.h"

#include "lib/json/schema.h"

typedef struct schema *compiler(struct span json_text, struct error *error);

static bool passes(compiler *compile, const char *json, const char *value, struct error *why) {
    struct schema *schema = compile(span_of(requote(json)), why);
    if (!schema)
        fail_msg("%s: %s", json, why->message);
    bool passed = schema_check(schema, scan_json(value, false), why);
    schema_free(schema);
    return passed;
}

struct row {
    const char *schema, *good, *bad, *place;
};

static void check_rows(compiler *compile, const struct row *rows, size_t count) {
    for (const struct row *row = rows; row < rows + count; row++) {
        struct error why;
        if (!passes(compile, row->schema, row->good, &why))
            fail_msg("%s refused %s: %s", row->schema, row->good, why.message);
        if (row->bad && passes(compile, row->schema, row->bad, &why))
            fail_msg("%s took %s", row->schema, row->bad);
        if (row->bad)
            assert_string_equal(why.message, format("fails the schema at %s", row->place));
    }
}

/* clang-format off */
static void test_each_keyword(void **state) {
    (void)state;
    static const struct row rows[] = {
        {"{'type':'integer','title':'t','default':{'x':1},'$id':'i'}", "-2.0", "2.5", "#/type"},
        {"{'type':['null','boolean']}", "false", "0", "#/type"},
        {"{'enum':['é',1,[2]]}", "'\\u00e9'", "[3]", "#/enum"},
        {"{'const':{'a':1,'b':[10]}}", "{'b':[1e1],'a':1.0}", "{'a':1,'c':[10]}", "#/const"},
        {"{'const':9007199254740993}", "9007199254740993", "9007199254740992", "#/const"},
        {"{'properties':{'a':{'type':'string'}}}", "{'b':1}", "{'a':'','\\u0061':1}", "#/properties/a/type"},
        {"{'required':['a','b']}", "[]", "{'a':1}", "#/required/1"},
        {"{'additionalProperties':false,'properties':{'a':true}}", "{'a':1}", "{'b':1}", "#/additionalProperties"},
        {"{'minProperties':1,'maxProperties':1}", "{'a':1}", "{}", "#/minProperties"},
        {"{'maxProperties':0}", "{}", "{'a':1}", "#/maxProperties"},
        {"{'items':{'type':'number'},'prefixItems':[{'const':'a'}]}", "['a',1]", "['a','a']", "#/items/type"},
        {"{'prefixItems':[true,false]}", "[1]", "[1,2]", "#/prefixItems/1"},
        {"{'minItems':2,'maxItems':2}", "[1,2]", "[1,2,3]", "#/maxItems"},
        {"{'minItems':1}", "''", "[]", "#/minItems"},
        {"{'uniqueItems':true}", "[0,false,{'a':1},{'a':2}]", "[1,2,1.0]", "#/uniqueItems"},
        {"{'minLength':2,'maxLength':2}", "'\\ud83d\\ude00é'", "'😀'", "#/minLength"},
        {"{'maxLength':1}", "100", "'ab'", "#/maxLength"},
        {"{'pattern':'^\\\\u00e9.$'}", "'é😀'", "'é😀\\n'", "#/pattern"},
        {"{'minimum':1,'maximum':1}", "1", "0.9", "#/minimum"},
        {"{'maximum':1}", "'2'", "1e999", "#/maximum"},
        {"{'exclusiveMinimum':1}", "1.1", "1", "#/exclusiveMinimum"},
        {"{'exclusiveMaximum':1}", "0.9", "1", "#/exclusiveMaximum"},
        {"{'multipleOf':0.01}", "19.99", "19.995", "#/multipleOf"},
        {"{'multipleOf':3}", "-9", "10", "#/multipleOf"},
        {"{'allOf':[{'minimum':1},{'maximum':2}]}", "2", "3", "#/allOf/1/maximum"},
        {"{'anyOf':[{'const':1},{'const':2}],'type':'number'}", "2", "3", "#/anyOf"},
        {"{'oneOf':[{'minimum':1},{'minimum':2}]}", "1", "2", "#/oneOf"},
        {"{'not':{'const':1},'maximum':2}", "2", "3", "#/maximum"},
        {"{'not':{'const':1}}", "2", "1", "#/not"},
        {"{'$ref':'#/$defs/a~1b%20c','$defs':{'a/b c':{'const':1}}}", "1", "2", "#/$defs/a/b c/const"},
        {"{'items':{'$ref':'#'},'type':'array'}", "[[],[[]]]", "[[],[1]]", "#/type"},
        {"{'$ref':'#/definitions/a/anyOf/1','definitions':{'a':{'anyOf':[false,true]}}}", "1", NULL, NULL},
    };
    check_rows(schema_compile, rows, COUNT(rows));
}

static void test_a_skipped_keyword_never_fails_a_value(void **state) {
    (void)state;
    static const struct row rows[] = {
        {"{'format':'email','type':'string'}", "'a'", "1", "#/type"},
        {"{'not':{'format':'email'}}", "'a'", NULL, NULL},
        {"{'oneOf':[{'format':'date'},{'format':'email'}]}", "'a'", NULL, NULL},
        {"{'patternProperties':{'a':true},'additionalProperties':false}", "{'a':1}", NULL, NULL},
        {"{'type':'string','nullable':true}", "null", NULL, NULL},
        {"{'type':'STRING','pattern':'(','$ref':'https://h/s','items':[false]}", "[1]", NULL, NULL},
    };
    check_rows(schema_compile_leniently, rows, COUNT(rows));
}

static void test_bad_schemas_are_refused_by_place(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {"{'properties':{'a':{'format':'date'}}}", "#/properties/a/format is not a supported"},
        {"{'anyOf':[true,{'requird':[]}]}", "#/anyOf/1/requird is not a supported keyword; did you mean \"required\""},
        {"{'$defs':{'a':{'$id':'x'}}}", "#/$defs/a/$id is not"},
        {"{'default':{'if':1},'$ref':'#/default'}", "#/default/if is not"},
        {"{'type':'text'}", "#/type must be"}, {"{'items':[{}]}", "#/items must be a schema"},
        {"{'required':'a'}", "list of names"}, {"{'minLength':-1}", "whole number"},
        {"{'multipleOf':0}", "above 0"}, {"{'anyOf':[]}", "list of schemas"},
        {"{'pattern':'('}", "missing closing parenthesis"}, {"{'$ref':'#/$defs/a'}", "#/$ref must"},
        {"{'$ref':'other.json'}", "#/$ref must"}, {"{'$ref':1}", "#/$ref must"},
        {"[]", "must be an object"}, {"{", "not JSON"}, {"", "not JSON"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct error error;
        assert_null(schema_compile(span_of(requote(rows[i][0])), &error));
        assert_contains(error.message, rows[i][1]);
    }
}
/* clang-format on */

static void assert_gives_up(const char *schema, const char *value) {
    struct error why;
    assert_false(passes(schema_compile, schema, value, &why));
    assert_contains(why.message, "too much work");
}

static void test_depth_and_work_are_bounded(void **state) {
    (void)state;
    assert_gives_up("{'$ref':'#'}", "1");
    assert_gives_up("{'not':{'$ref':'#'}}", "1");
    assert_gives_up("{'pattern':'^(a+)+$'}", "'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!'");
    struct buf doubling = buf_with_limit(MIB), numbers = buf_with_limit(MIB);
    for (int i = 0; i < 60; i++)
        buf_printf(&doubling, "'%d':{'allOf':[{'$ref':'#/$defs/%d'},{'$ref':'#/$defs/%d'}]},", i,
                   i + 1, i + 1);
    assert_gives_up(format("{'$ref':'#/$defs/0','$defs':{%s'60':true}}", keep(&doubling)), "1");
    for (int i = 0; i < 50000; i++)
        buf_printf(&numbers, "%d,", i);
    const char *list = format("[%s-1]", keep(&numbers));
    struct error why;
    assert_gives_up("{'uniqueItems':true}", list);
    assert_true(passes(schema_compile, "{'items':{'type':'integer','minimum':-1}}", list, &why));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_keyword),
        cmocka_unit_test(test_a_skipped_keyword_never_fails_a_value),
        cmocka_unit_test(test_bad_schemas_are_refused_by_place),
        cmocka_unit_test(test_depth_and_work_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, answers_teardown);
}
