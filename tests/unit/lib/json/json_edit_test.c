#include <jansson.h>

#include "lib/base/random.h"
#include "lib/json/edit.h"
#include "unit.h"

static const char *const keys[] = {"a", "b", "c", "d", "e"};
static const char *const scalars[] = {"1", "\"{\"", "null", "\",}\"", "[]", "[{},2]", "{}"};

static void finish(struct jedit *edit, struct buf *out) {
    struct span parts[JEDIT_PARTS_MAX];
    size_t count = jedit_finish(edit, parts);
    assert_true(count > 0);
    for (size_t i = 0; i < count; i++)
        buf_add(out, parts[i]);
    jedit_free(edit);
}

static void test_other_bytes_stay(void **state) {
    (void)state;
    struct span source =
        SPAN(" { \"x\" : 1.0E0 ,\"mod\\u0065l\": \"a\" ,\n\"y\":\"\\ud800\" , \"z\":0 } ");
    struct jdoc doc = {.max_depth = 8};
    const struct jnode *root = jdoc_scan(&doc, source);
    struct jedit edit;
    jedit_init(&edit, source, KIB);
    buf_add_text(jedit_set(&edit, root, "new"), "1");
    buf_add_text(jedit_set(&edit, root, "model"), "\"b\"");
    buf_add_text(jedit_set(&edit, root, "newer"), "2");
    jedit_remove(&edit, root, (const char *const[]){"z"}, 1);
    struct buf out = buf_with_limit(KIB);
    finish(&edit, &out);
    assert_span_equal(buf_span(&out),
                      " { \"x\" : 1.0E0 ,\"mod\\u0065l\": \"b\" ,\n\"y\":\"\\ud800\" "
                      ",\"new\":1,\"newer\":2} ");
    buf_free(&out);
    jdoc_free(&doc);
}

static void test_running_out_of_room_fails(void **state) {
    (void)state;
    struct span source = SPAN("[]"), parts[JEDIT_PARTS_MAX];
    struct jedit edit;
    jedit_init(&edit, source, 4);
    buf_add_text(jedit_splice(&edit, span_head(source, 0)), "too long");
    assert_int_equal(jedit_finish(&edit, parts), 0);
    jedit_free(&edit);
    jedit_init(&edit, source, 4);
    for (int i = 0; i <= JEDIT_MAX; i++)
        jedit_splice(&edit, span_head(source, 0));
    assert_int_equal(jedit_finish(&edit, parts), 0);
    jedit_free(&edit);
}

static const char *any_space(struct random *random) {
    static const char *const spaces[] = {"", "", " ", "\n\t "};
    return spaces[random_below(random, COUNT(spaces))];
}

static const char *any_scalar(struct random *random) {
    return scalars[random_below(random, COUNT(scalars))];
}

static void add_object(struct buf *out, struct random *random, int depth) {
    buf_add_char(out, '{');
    const char *comma = "";
    for (size_t i = 0; i < COUNT(keys); i++) {
        if (random_below(random, 2))
            continue;
        buf_printf(out, "%s%s\"%s\":", comma, any_space(random), keys[i]);
        buf_add_text(out, any_space(random));
        if (depth && random_below(random, 3) == 0)
            add_object(out, random, depth - 1);
        else
            buf_add_text(out, any_scalar(random));
        buf_add_text(out, any_space(random));
        comma = ",";
    }
    buf_printf(out, "%s}", any_space(random));
}

/* Makes the same random edits to `object` and to its `twin`. */
static void edit_both(struct jedit *edit, const struct jnode *object, json_t *twin,
                      struct random *random) {
    const char *removed[COUNT(keys)];
    size_t removed_count = 0, first = random_below(random, COUNT(keys));
    for (size_t i = 0; i < COUNT(keys); i++) {
        const char *key = keys[(first + i) % COUNT(keys)], *text = any_scalar(random);
        const struct jnode *value = jnode_get(object, key);
        uint64_t choice = random_below(random, 4);
        if (choice == 0) {
            removed[removed_count++] = key;
            json_object_del(twin, key);
        } else if (choice == 1) {
            buf_add_text(jedit_set(edit, object, key), text);
            json_object_set_new(twin, key, json_loads(text, JSON_DECODE_ANY, NULL));
        } else if (jnode_has_type(value, J_OBJECT) && edit->count < 6) {
            edit_both(edit, value, json_object_get(twin, key), random);
        }
    }
    jedit_remove(edit, object, removed, removed_count);
}

static void test_random_edits_match_jansson(void **state) {
    (void)state;
    struct random random = {2};
    struct jdoc doc = {.max_depth = 8};
    for (int round = 0; round < 5000; round++) {
        struct buf source = buf_with_limit(64 * KIB), out = buf_with_limit(64 * KIB);
        add_object(&source, &random, 2);
        json_t *want = json_loads(buf_text(&source), 0, NULL);
        struct jedit edit;
        jedit_init(&edit, buf_span(&source), KIB);
        edit_both(&edit, jdoc_scan(&doc, buf_span(&source)), want, &random);
        finish(&edit, &out);
        json_t *got = json_loads(buf_text(&out), JSON_REJECT_DUPLICATES, NULL);
        if (!json_equal(got, want))
            fail_msg("%s\nbecame %s\nnot %s", buf_text(&source), buf_text(&out),
                     json_dumps(want, 0));
        json_decref(got);
        json_decref(want);
        buf_free(&source);
        buf_free(&out);
    }
    jdoc_free(&doc);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_other_bytes_stay),
        cmocka_unit_test(test_running_out_of_room_fails),
        cmocka_unit_test(test_random_edits_match_jansson),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
