/* The figures of one stream, from exact times. */
#include "core/trace/meter.h"

#include "lib/base/clock.h"
#include "unit.h"

struct chunk {
    int64_t at_ms;
    enum content content;
};

static struct trace measure(const struct chunk *chunks, size_t count, int64_t tokens) {
    const int64_t start_time = 7 * NS_PER_S;
    struct meter meter = {0};
    struct trace trace;
    trace_init(&trace);
    for (size_t i = 0; i < count; i++)
        meter_add(&meter, chunks[i].content, clock_after_ms(start_time, chunks[i].at_ms));
    meter_report(&meter, start_time, tokens, &trace);
    assert_int_equal(meter.gaps.count, MAX(trace.chunks - 1, 0));
    meter_free(&meter);
    trace.gaps = NULL;
    return trace;
}

static void the_worked_example(void **state) {
    (void)state;
    const struct chunk chunks[] = {{800, CONTENT_TEXT},
                                   {900, CONTENT_TEXT},
                                   {1200, CONTENT_TEXT},
                                   {1300, CONTENT_TEXT},
                                   {1400, CONTENT_TEXT}};
    struct trace trace = measure(chunks, COUNT(chunks), 5);
    assert_int_equal(trace.ttft_us, 800000);
    assert_int_equal(trace.tpot_ns, 150 * NS_PER_MS);
    assert_int_equal(trace.icl_max_us, 300000);
    assert_int_equal(trace.ttft_us + trace.generation_us, 1400000);
}

static void empty_chunks_are_not_content(void **state) {
    (void)state;
    const struct chunk chunks[] = {{5, CONTENT_NONE}, {10, CONTENT_NONE}, {200, CONTENT_TEXT}};
    struct trace trace = measure(chunks, COUNT(chunks), 1);
    assert_int_equal(trace.ttft_us, 200000);
    assert_int_equal(trace.tpot_ns, NONE);
    assert_int_equal(trace.icl_max_us, NONE);
}

static void reasoning_is_a_first_token_but_no_answer(void **state) {
    (void)state;
    const struct chunk chunks[] = {{100, CONTENT_REASONING}, {900, CONTENT_TEXT}};
    assert_int_equal(measure(chunks, 2, 2).ttft_us, 100000);
    assert_int_equal(measure(chunks, 2, 2).first_answer_us, 900000);
    assert_int_equal(measure(chunks, 1, 1).first_answer_us, NONE);
}

static void a_chunk_is_not_a_token(void **state) {
    (void)state;
    struct chunk chunks[6];
    for (int i = 0; i < 6; i++)
        chunks[i] = (struct chunk){100 + 40 * i, CONTENT_TEXT};
    struct trace trace = measure(chunks, COUNT(chunks), 21);
    assert_int_equal(trace.tpot_ns, 10 * NS_PER_MS);
    assert_int_equal(trace.icl_max_us, 40000);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_worked_example),
                                       cmocka_unit_test(empty_chunks_are_not_content),
                                       cmocka_unit_test(reasoning_is_a_first_token_but_no_answer),
                                       cmocka_unit_test(a_chunk_is_not_a_token)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
