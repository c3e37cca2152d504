#include "core/tokens/estimate.h"

#include "lib/base/random.h"
#include "lib/base/text.h"
#include "unit.h"

static void test_scripts_weigh_differently(void **state) {
    (void)state;
    assert_int_equal(estimate_tokens(estimate_text(SPAN(""))), 0);
    assert_int_equal(estimate_tokens(estimate_text(SPAN("a"))), 1);
    assert_int_equal(estimate_tokens(estimate_ascii(4000)), 1000);
    assert_true(estimate_text(SPAN("a")) < estimate_text(SPAN("ж")));
    assert_true(estimate_text(SPAN("ж")) < estimate_text(SPAN("中")));
    assert_true(estimate_text(SPAN("中")) < estimate_text(SPAN("😀")));
}

/* So that text costs the same whether or not the caller escaped it. */
static void test_text_weighs_as_its_characters_do(void **state) {
    (void)state;
    static const uint32_t characters[] = {0, 0x7F, 0x80, 0x7FF, 0x800, 0xFFFD, 0x10000, 0x10FFFF};
    struct random random = {4};
    struct buf text = buf_with_limit(4 * KIB);
    int64_t want = 0;
    for (int i = 0; i < 500; i++) {
        uint32_t character = characters[random_below(&random, COUNT(characters))];
        text_add_code_point(&text, character);
        want += estimate_character(character);
        assert_int_equal(estimate_text(buf_span(&text)), want);
    }
    buf_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_scripts_weigh_differently),
        cmocka_unit_test(test_text_weighs_as_its_characters_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
