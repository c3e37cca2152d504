/* The meter's figures for one call, in virtual time. */
#include "app/bench/answer.h"
#include "app/bench/expect.h"
#include "unit.h"

#define DELTA(members) "data: {\"choices\":[{\"index\":0,\"delta\":{" members "}}]}\n\n"
#define WORD DELTA("\"content\":\"a\"")
#define COUNTED(tokens)                                                                            \
    "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"a\"}}],"                            \
    "\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":" #tokens "}}\n\n"
#define FINISH(tokens)                                                                             \
    "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}],"                  \
    "\"usage\":{\"prompt_tokens\":9,\"completion_tokens\":" #tokens "}}\n\ndata: [DONE]\n\n"

struct piece {
    int64_t at_ms;
    const char *bytes; /* NULL ends the reply */
};

struct measured {
    struct bench_record record;
    int64_t icl_count, itl_count, itl_max_us;
};

/* With a budget of 800 ms to the first token, and 150 ms for each further one. */
static struct measured play(const struct piece *piece, enum call_status cut_off) {
    struct bench_group group = plan_blank_group();
    group.goodput_ms[GOOD_TTFT] = 800;
    group.goodput_ms[GOOD_TPOT] = 150;
    struct order order = {&group, .shape = {.api = API_CHAT, .stream = true}};
    struct http_header type = {SPAN("content-type"), SPAN("text/event-stream")};
    struct jdoc doc = {.max_depth = 16};
    struct bench_answer answer;
    answer_init(&answer, &order, &doc);
    answer_read_head(&answer,
                     &(struct http_head){.status = 200, .headers = &type, .header_count = 1});
    for (; piece->bytes; piece++)
        answer_read(&answer, span_of(piece->bytes), piece->at_ms * NS_PER_MS);
    if (cut_off != CALL_OK)
        answer_fail(&answer, cut_off, "cut");
    answer_read_end(&answer, piece->at_ms * NS_PER_MS);
    struct measured got = {0};
    struct gaps gaps = {0};
    answer_report(&answer, 0, piece->at_ms * NS_PER_MS, 9, &got.record, &gaps);
    got.icl_count = gaps.icl.count;
    got.itl_count = gaps.itl.count;
    got.itl_max_us = gaps.itl.max;
    histogram_free(&gaps.icl);
    histogram_free(&gaps.itl);
    answer_free(&answer);
    jdoc_free(&doc);
    return got;
}

static void test_a_stream_on_its_limits_is_within_budget(void **state) {
    (void)state;
    const struct piece pieces[] = {{5, DELTA("\"role\":\"assistant\",\"content\":\"\"")},
                                   {800, WORD},
                                   {900, WORD},
                                   {1200, WORD},
                                   {1300, WORD},
                                   {1400, WORD FINISH(5)},
                                   {1400, NULL}};
    struct measured got = play(pieces, CALL_OK);
    assert_int_equal(got.record.ttft_us, 800000);
    assert_int_equal(got.record.tpot_ns, 150 * NS_PER_MS);
    assert_int_equal(got.record.icl_max_us, 300000);
    assert_int_equal(got.record.total_us, 1400000);
    assert_true(got.record.within_budget);
    assert_int_equal(got.itl_count, 4);
}

static void test_itl_needs_the_tokens_of_each_chunk(void **state) {
    (void)state;
    struct measured got =
        play((struct piece[]){{10, WORD}, {610, WORD FINISH(4)}, {610, NULL}}, CALL_OK);
    assert_true(got.icl_count == 1 && got.itl_count == 0);
    assert_false(got.record.within_budget);
    got =
        play((struct piece[]){{10, COUNTED(1)}, {610, COUNTED(4) FINISH(4)}, {610, NULL}}, CALL_OK);
    assert_true(got.icl_count == 1 && got.itl_count == 3 && got.itl_max_us == 200000);
}

static void test_failures_do_not_look_fast(void **state) {
    (void)state;
    static const struct {
        int64_t at_ms;
        enum call_status status;
        int64_t ttft_us;
        bool apart;
    } rows[] = {{100, CALL_ERROR, NONE, false},
                {900, CALL_ERROR, 900000, false},
                {100, CALL_TIMEOUT, 100000, false},
                {100, CALL_CANCELLED, NONE, true},
                {900, CALL_CANCELLED, 900000, false}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct bench_record got = play(&(struct piece){rows[i].at_ms, NULL}, rows[i].status).record;
        assert_int_equal(got.ttft_us, rows[i].ttft_us);
        assert_int_equal(got.excluded_from_slo, rows[i].apart);
        assert_false(got.within_budget);
    }
    assert_int_equal(play((struct piece[]){{10, WORD}, {20, NULL}}, CALL_OK).record.status,
                     CALL_ERROR);
}

static void test_expectations(void **state) {
    (void)state;
    static const struct {
        const char *expect, *answer;
        bool met;
    } rows[] = {
        {"\"서울\"", "수도는 서울입니다", true},
        {"[\"a\", \"b\"]", "a only", false},
        {"{\"regex\": \"\\\\b42\\\\b\"}", "it is 42.", true},
        {"{\"regex\": \"\\\\b42\\\\b\", \"contains\": \"it\"}", "it is 420", false},
        {"{\"json\": {\"a\": {\"n\": 1}}}", "```json\n{\"a\": {\"n\": 1.0, \"x\": 2}}\n```", true},
        {"{\"json\": {\"a\": 1}}", "{\"a\": \"1\"}", false},
        {"{\"json\": {\"a\": null}}", "{}", false},
        {"{\"json\": {}}", "no JSON", false},
    };
    struct error error;
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct expect expect = {0};
        assert_true(expect_add_json(&expect, span_of(rows[i].expect), &error));
        assert_int_equal(expect_is_met(&expect, span_of(rows[i].answer)), rows[i].met);
        expect_free(&expect);
    }
    static const char *const bad[] = {"[]", "\"\"", "{\"regex\": \"(\"}", "{\"equals\": 1}", "{"};
    for (size_t i = 0; i < COUNT(bad); i++) {
        struct expect expect = {0};
        assert_false(expect_add_json(&expect, span_of(bad[i]), &error));
        expect_free(&expect);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_stream_on_its_limits_is_within_budget),
        cmocka_unit_test(test_itl_needs_the_tokens_of_each_chunk),
        cmocka_unit_test(test_failures_do_not_look_fast),
        cmocka_unit_test(test_expectations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
