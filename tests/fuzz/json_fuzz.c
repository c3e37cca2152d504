/* The scanner against Jansson and its own plain twin; the editor; schemas. */
#include <jansson.h>

#include "fuzz.h"
#include "lib/base/text.h"
#include "lib/json/edit.h"
#include "lib/json/schema.h"
#include "lib/json/string_scan.h"

static void compare_string_scanners(struct span text) {
    string_scanner *scanners[STRING_SCANNERS_MAX];
    size_t count = string_scanners(scanners);
    unsigned plain_traits = 0;
    const char *end = text.at + text.len, *plain = scanners[0](text.at, end, &plain_traits);
    bool is_closed = plain < end && *plain == '"';
    for (size_t i = 1; i < count; i++) {
        unsigned traits = 0;
        const char *stop = scanners[i](text.at, end, &traits);
        CHECK(is_closed ? stop == plain && traits == plain_traits : stop == end || *stop != '"');
    }
}

/* Jansson refuses some JSON, such as lone surrogates and huge numbers. */
static void compare_with_jansson(struct span text, const struct jnode *root,
                                 const struct jdoc *doc) {
    json_error_t error;
    json_t *theirs = json_loadb(text.at, text.len,
                                JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    if (theirs && !root)
        CHECK(doc->fault == JFAULT_TOO_DEEP || memchr(text.at, 0, text.len));
    if (root && !theirs && text_is_utf8(text))
        CHECK(strstr(error.text, "Unicode") || strstr(error.text, "overflow") ||
              strstr(error.text, "NUL byte"));
    if (root && json_is_string(theirs)) {
        struct buf ours = buf_with_limit(OUTPUT_MAX);
        jnode_add_text(&ours, root);
        CHECK(span_equal(buf_span(&ours),
                         (struct span){json_string_value(theirs), json_string_length(theirs)}));
        buf_free(&ours);
    }
    json_decref(theirs);
}

static void edit_and_read_back(struct span text, const struct jnode *root, unsigned choice) {
    static const char *const removed[] = {"a", "b"};
    struct jedit edit;
    jedit_init(&edit, text, KIB);
    if (choice & 1)
        jedit_remove(&edit, root, removed, COUNT(removed));
    if (choice & 2)
        buf_add_text(jedit_set(&edit, root, "c"), "7");
    if (choice & 4)
        buf_add_text(jedit_set(&edit, root, "d"), "[]");
    struct span parts[JEDIT_PARTS_MAX];
    size_t count = jedit_finish(&edit, parts);
    struct buf edited = buf_with_limit(OUTPUT_MAX);
    for (size_t i = 0; i < count; i++)
        buf_add(&edited, parts[i]);
    struct jdoc doc = {.max_depth = 64};
    const struct jnode *after = jdoc_scan(&doc, buf_span(&edited));
    if (count) {
        CHECK(after);
        CHECK(!(choice & 1) || (!jnode_get(after, "a") && !jnode_get(after, "b")));
        CHECK(!(choice & 2) || jnode_count(jnode_get(after, "c")) == 7);
        CHECK(span_equal(jnode_raw(jnode_get(root, "e")), jnode_raw(jnode_get(after, "e"))));
        CHECK(choice & 7 || span_equal(text, buf_span(&edited)));
    }
    jdoc_free(&doc);
    buf_free(&edited);
    jedit_free(&edit);
}

static void check_by_schema(const struct jnode *schema_json, const struct jnode *value,
                            bool lenient) {
    struct error error;
    struct schema *schema =
        (lenient ? schema_compile_leniently : schema_compile)(jnode_raw(schema_json), &error);
    if (schema && !schema_check(schema, value, &error))
        CHECK(error.message[0]);
    schema_free(schema);
}

static void fuzz(struct span input) {
    unsigned choice = take_byte(&input);
    compare_string_scanners(input);
    struct jdoc doc = {.max_depth = 32};
    const struct jnode *root = jdoc_scan(&doc, input);
    compare_with_jansson(input, root, &doc);
    if (jnode_has_type(root, J_OBJECT))
        edit_and_read_back(input, root, choice);
    const struct jnode *schema = jnode_first(root);
    if (schema && jnode_next(schema))
        check_by_schema(schema, jnode_next(schema), choice & 1);
    jdoc_free(&doc);
}
