/* The forms of a token, and when one is renewed, in virtual time. */
#include "services/upstream/credentials/token.h"

#include "configs.h"
#include "services/upstream/credentials/token_schedule.h"

#define S(seconds) ((int64_t)(seconds)*NS_PER_S)

static void output_tells_its_lifetime(void **state) {
    (void)state;
    static const struct {
        const char *output;
        int64_t lifetime_ms; /* at 1000 s past 1970 */
    } rows[] = {
        {"plain\n", NONE},
        {"eyJhIjoxfQ.eyJleHAiOjEwNjAsImEiOiI_Pz4-Pz8ifQ.c2ln", 60000},
        {"eyJ.!.x", NONE},
        {"\xEF\xBB\xBF{\"access_token\": \"t\", \"expires_in\": \"5\"}", 5000},
        {"{\"accessToken\": \"t\", \"expires_on\": 1007}", 7000},
        {"{\"token\": \"t\", \"expires_in\": 1e300}", INT64_C(31536000000)},
        {"{\"AccessKeyId\": \"a\", \"SecretAccessKey\": \"b\", \"Expiration\": "
         "\"1970-01-01T01:16:50+01:00\"}",
         10000},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct buf output = buf_with_limit(KIB);
        buf_add_text(&output, rows[i].output);
        struct token *token = token_from_output(&output, 1000000, &(struct error){0});
        assert_non_null(token);
        assert_int_equal(token->lifetime_ms, rows[i].lifetime_ms);
        token_release(token);
        buf_free(&output);
    }
}

static void a_token_serves_while_its_renewal_fails(void **state) {
    (void)state;
    struct token_schedule s = {0};
    assert_int_equal(token_schedule_ask(&s, S(1)), TOKEN_AWAIT);
    token_schedule_got(&s, S(1), 3600000, 0, S(2));
    assert_int_equal(s.due, S(2701));
    int tries = 0;
    for (; s.due < S(3571); tries++) {
        int64_t now = s.due;
        token_schedule_failed(&s, now);
        assert_int_equal(token_schedule_ask(&s, now), TOKEN_USE);
        assert_in_range(s.due - now, S(1), S(30));
    }
    assert_in_range(tries, 29, 35);
    assert_int_equal(token_schedule_ask(&s, S(3571)), TOKEN_LACKING);
    assert_int_equal(s.due, s.tried_at + S(1));
    token_schedule_got(&s, S(3572), NONE, 180000, S(3572));
    assert_int_equal(s.due, S(3752));
    assert_int_equal(token_schedule_ask(&s, S(1000000)), TOKEN_USE);
}

static void endless_refusals_bring_few_renewals(void **state) {
    (void)state;
    struct token_schedule s = {0};
    int renewals = 0;
    for (int64_t now = S(100); now < S(160); now += S(1) / 10) {
        if (token_schedule_ask(&s, now) == TOKEN_AWAIT) {
            assert_true(s.due <= now);
            token_schedule_got(&s, now, 3600000, 0, now);
            renewals++;
        }
        token_schedule_refused(&s, now);
    }
    assert_int_equal(renewals, 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_tells_its_lifetime),
        cmocka_unit_test(a_token_serves_while_its_renewal_fails),
        cmocka_unit_test(endless_refusals_bring_few_renewals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
