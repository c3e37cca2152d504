#include "app/bench/expect.h"

enum { REGEX_WORK = 10000000, READ_NUMBERS_ALIKE = JSON_DECODE_INT_AS_REAL };

static bool add_contains(struct expect *expect, json_t *value, struct error *error) {
    if (!expect->contains)
        expect->contains = json_array();
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    for (size_t i = 0; i < MAX(count, 1); i++) {
        json_t *part = json_is_array(value) ? json_array_get(value, i) : value;
        if (json_string_length(part) == 0)
            return FAIL(error, "expect: the text to be contained must be a string in quotes, or a "
                               "list of them, and not empty");
        if (json_array_append(expect->contains, part) != 0)
            return FAIL(error, "out of memory");
    }
    return true;
}

static bool add(struct expect *expect, int kind, json_t *value, struct error *error) {
    if (kind == EXPECT_CONTAINS)
        return add_contains(expect, value, error);
    if (kind == EXPECT_REGEX && json_is_string(value) && !expect->regex) {
        expect->regex = regex_compile(span_of(json_string_value(value)), REGEX_USED_ONCE, error);
        return expect->regex || FAIL(error, "expect: regex: %s", error->message);
    }
    if (kind == EXPECT_JSON && json_is_object(value) && !expect->fields) {
        expect->fields = json_incref(value);
        return true;
    }
    return FAIL(error, "expect takes contains (text), one regex (text) and one json (an object)");
}

bool expect_add(struct expect *expect, enum expect_kind kind, struct span text,
                struct error *error) {
    json_t *value = kind == EXPECT_JSON ? json_loadb(text.at, text.len, READ_NUMBERS_ALIKE, NULL)
                                        : json_stringn(text.at, text.len);
    bool added = add(expect, (int)kind, value, error);
    json_decref(value);
    return added;
}

bool expect_add_json(struct expect *expect, struct span json, struct error *error) {
    static const char *const names[EXPECT_KIND_COUNT] = {"contains", "regex", "json"};
    json_t *all = json_loadb(json.at, json.len, JSON_DECODE_ANY | READ_NUMBERS_ALIKE, NULL), *value;
    bool added = json_is_object(all) || add_contains(expect, all, error);
    const char *name;
    json_object_foreach(all, name, value) {
        added = added && add(expect, span_index(span_of(name), names, COUNT(names)), value, error);
    }
    json_decref(all);
    return added;
}

bool expect_is_set(const struct expect *expect) {
    return expect->contains || expect->regex || expect->fields;
}

/* An object may have more members than are wanted, at any depth. */
static bool has_fields(json_t *got, json_t *wanted) {
    if (!json_is_object(wanted) || !json_is_object(got))
        return json_equal(got, wanted);
    const char *name;
    json_t *value;
    json_object_foreach(wanted, name, value) {
        if (!has_fields(json_object_get(got, name), value))
            return false;
    }
    return true;
}

/* Models often put JSON in a Markdown fence. */
static struct span without_fence(struct span answer) {
    answer = span_trim(answer);
    if (!span_starts(answer, "```") || !span_ends(answer, "\n```"))
        return answer;
    span_cut(&answer, '\n');
    return span_head(answer, answer.len - MIN(answer.len, 3));
}

bool expect_is_met(const struct expect *expect, struct span answer) {
    for (size_t i = 0; i < json_array_size(expect->contains); i++)
        if (!span_contains(answer, json_string_value(json_array_get(expect->contains, i))))
            return false;
    if (expect->regex && regex_search(expect->regex, answer, &(int64_t){REGEX_WORK}) != REGEX_FOUND)
        return false;
    if (!expect->fields)
        return true;
    answer = without_fence(answer);
    json_t *got = json_loadb(answer.at, answer.len, READ_NUMBERS_ALIKE, NULL);
    bool met = has_fields(got, expect->fields);
    json_decref(got);
    return met;
}

void expect_free(struct expect *expect) {
    json_decref(expect->contains);
    regex_free(expect->regex);
    json_decref(expect->fields);
    *expect = (struct expect){0};
}
