#include "services/auth/signed_link.h"

#include "unit.h"

static const struct digest secret = {{1, 2, 3}};

static enum link_check check(struct span token, const char *kind, const char *id, int64_t now_s) {
    char tenant[IDENTIFIER_MAX];
    struct signed_link link = {.kind = kind, .id = span_of(id)};
    enum link_check verdict = signed_link_check(&secret, token, now_s, &link, tenant);
    if (verdict != LINK_FORGED)
        assert_span_equal(link.tenant, "café & co");
    return verdict;
}

static void opens_one_thing_for_a_while(void **state) {
    (void)state;
    struct buf token = buf_with_limit(KIB);
    signed_link_add_token(
        &token, &secret,
        &(struct signed_link){"run", SPAN("a"), SPAN("café & co"), 1000, SPAN_NONE});
    assert_int_equal(check(buf_span(&token), "run", "a", 999), LINK_GOOD);
    assert_int_equal(check(buf_span(&token), "run", "a", 1000), LINK_EXPIRED);
    assert_int_equal(check(buf_span(&token), "run", "b", 999), LINK_FORGED);
    assert_int_equal(check(buf_span(&token), "job", "a", 999), LINK_FORGED);
    for (size_t i = 0; i < token.len; i++) {
        assert_int_equal(check(span_head(buf_span(&token), i), "run", "a", 0), LINK_FORGED);
        token.data[i] ^= 1;
        assert_int_equal(check(buf_span(&token), "run", "a", 0), LINK_FORGED);
        token.data[i] ^= 1;
    }
    buf_free(&token);
}

static void its_key_cannot_be_changed_or_left_out(void **state) {
    (void)state;
    struct buf token = buf_with_limit(KIB);
    struct signed_link link = {"run", SPAN("a"), SPAN("café & co"), 1000, SPAN("key_1")};
    signed_link_add_token(&token, &secret, &link);
    assert_int_equal(check(buf_span(&token), "run", "a", 0), LINK_GOOD);
    for (size_t i = 0; i < token.len; i++)
        assert_int_equal(check(span_head(buf_span(&token), i), "run", "a", 0), LINK_FORGED);
    token.data[token.len - 1] = '2';
    assert_int_equal(check(buf_span(&token), "run", "a", 0), LINK_FORGED);
    buf_free(&token);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(opens_one_thing_for_a_while),
                                       cmocka_unit_test(its_key_cannot_be_changed_or_left_out)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
