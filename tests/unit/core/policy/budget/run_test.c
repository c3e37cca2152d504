/* A run's log, figures and limits, in virtual time. */
#include <math.h>
#include <stdlib.h>

#include "core/policy/budget/run_limits.h"
#include "core/trace/request_id.h"
#include "lib/base/random.h"
#include "unit.h"

#define ZERO_US INT64_C(1800000000000000)
#define AT_MS(ms) (ZERO_US + (ms)*INT64_C(1000))

static struct run_part part_at(enum run_part_kind kind, int64_t start_ms, int64_t length_ms) {
    static int64_t serial;
    struct run_part part = run_part_new(kind);
    part.start_us = AT_MS(start_ms);
    part.id = kind == RUN_PART_FINISH ? RUN_FINISH_ID : request_id_floor(part.start_us) + serial++;
    part.duration_us = length_ms * 1000;
    return part;
}

static struct run_part call_at(int64_t start_ms, int64_t queue_ms, int64_t model_ms, int flags) {
    struct run_part call = part_at(RUN_PART_CALL, start_ms, queue_ms + model_ms);
    call.queue_us = queue_ms * 1000;
    call.model_us = model_ms * 1000;
    call.status = CALL_OK;
    call.flags = flags;
    return call;
}

static struct run_part span_at(enum run_time time, int64_t start_ms, int64_t length_ms) {
    struct run_part span = part_at(RUN_PART_SPAN, start_ms, length_ms);
    span.time = time;
    return span;
}

static enum run_taking take(struct run_log *log, struct run_part part) {
    struct buf bytes = buf_with_limit(RUN_RECORD_MAX);
    struct run_entry *entry;
    run_part_encode(&part, &bytes);
    enum run_taking taking = run_log_take(log, buf_span(&bytes), &entry);
    buf_free(&bytes);
    return taking;
}

static struct run_owner no_limits(void) {
    struct run_owner owner;
    run_owner_decode(&owner, SPAN_NONE);
    return owner;
}

static struct run_log owned_by(struct run_owner owner) {
    struct run_log log = {0};
    struct buf bytes = buf_with_limit(RUN_RECORD_MAX);
    struct run_part mark = part_at(RUN_PART_MARK, 0, 0);
    run_owner_encode(&owner, &bytes);
    mark.owner = buf_span(&bytes);
    take(&log, mark);
    buf_free(&bytes);
    return log;
}

static struct run_summary summary_of(const struct run_log *log) {
    struct run_summary run;
    assert_true(run_log_summarize(log, AT_MS(60000), &run));
    return run;
}

static void a_gap_after_a_tool_call_is_tool_time_until_a_span_says_better(void **state) {
    (void)state;
    struct run_log log = {0};
    take(&log, call_at(0, 100, 900, PART_ASKED_FOR_TOOL));
    take(&log, call_at(3000, 0, 50, PART_EMBEDS)); /* the tool's own */
    take(&log, call_at(9000, 0, 1000, 0));
    struct run_summary run = summary_of(&log);
    assert_int_equal(run.time_us[TIME_TOOL], 8000000);
    assert_int_equal(run.time_us[TIME_MODEL], 1950000);
    assert_int_equal(run.time_us[TIME_QUEUE], 100000);
    assert_int_equal(run.time_us[TIME_END_TO_END], 10000000);
    take(&log, span_at(TIME_RETRIEVAL, 500, 1500));
    assert_int_equal(summary_of(&log).time_us[TIME_TOOL], 7000000);
    take(&log, span_at(TIME_TOOL, 4000, 2000));
    assert_int_equal(summary_of(&log).time_us[TIME_TOOL], 2000000);
    run_log_free(&log);
}

static void figures_equal_a_count_by_milliseconds_in_any_order(void **state) {
    (void)state;
    enum { SPANS = 12, LENGTH_MS = 400 };
    struct random random = {7};
    for (int round = 0; round < 200; round++) {
        struct run_part spans[SPANS];
        struct run_log log = {0};
        bool is_busy[2][2 * LENGTH_MS] = {0};
        for (int i = 0; i < SPANS; i++) {
            int64_t start = (int64_t)random_below(&random, LENGTH_MS),
                    length = (int64_t)random_below(&random, 90);
            spans[i] = span_at(i % 2 ? TIME_TOOL : TIME_RETRIEVAL, start, length);
            memset(&is_busy[i % 2][start], true, (size_t)length);
        }
        for (int i = 0; i < 2 * SPANS; i++)
            take(&log, spans[i < SPANS ? random_below(&random, SPANS) : (uint64_t)i - SPANS]);
        int64_t busy_us[2] = {0};
        for (int ms = 0; ms < 4 * LENGTH_MS; ms++)
            busy_us[ms % 2] += is_busy[ms % 2][ms / 2] ? 1000 : 0;
        assert_int_equal(log.count, SPANS);
        assert_int_equal(summary_of(&log).time_us[TIME_RETRIEVAL], busy_us[0]);
        assert_int_equal(summary_of(&log).time_us[TIME_TOOL], busy_us[1]);
        run_log_free(&log);
    }
}

static void a_finish_waits_for_parts_that_another_node_still_owes(void **state) {
    (void)state;
    struct run_log log = {0};
    struct run_part finish = part_at(RUN_PART_FINISH, 5000, 0);
    finish.parts_before = 2;
    take(&log, call_at(0, 0, 1000, 0));
    take(&log, finish);
    assert_true(run_log_settles_us(&log) > AT_MS(60000));
    assert_false(summary_of(&log).flags & RUN_AT_REST);
    take(&log, call_at(2000, 0, 1000, 0));
    assert_int_equal(run_log_settles_us(&log), AT_MS(5000) + RUN_GRACE_US);

    assert_int_equal(take(&log, call_at(5001, 0, 10, 0)), RUN_TAKEN);
    assert_int_equal(take(&log, finish), RUN_ELSEWHERE);
    assert_int_equal(log.count, 1);
    run_log_free(&log);
}

static struct run_ruling judge_at(const struct run_log *log, struct run_part call, int64_t ms) {
    return run_judge(
        log, &(struct run_ask){call.id, AT_MS(ms), 0.1, call.cost_usd / 2, false, SPAN_NONE});
}

static void a_wait_for_approval_moves_the_deadline(void **state) {
    (void)state;
    struct run_owner owner = no_limits();
    owner.max_total_ms = 1000;
    owner.wraps_up = 1;
    struct run_log log = owned_by(owner);
    struct run_part call = call_at(50000, 0, 0, PART_OPEN);
    take(&log, call);
    assert_int_equal(judge_at(&log, call, 50000).verdict, RUN_REFUSE);
    take(&log, span_at(TIME_APPROVAL, 400, 49500));
    assert_int_equal(judge_at(&log, call, 50000).verdict, RUN_GO);
    assert_int_equal(judge_at(&log, call, 50000).deadline_us, AT_MS(50500));
    assert_int_equal(summary_of(&log).time_us[TIME_APPROVAL], 49500000);
    run_log_free(&log);
}

/* Calls arrive, are judged and end in any order, and each spends all or part of its grant. */
static void parallel_calls_never_spend_more_than_the_limit_and_never_all_wait(void **state) {
    (void)state;
    enum { CALLS = 20 };
    struct random random = {11};
    struct run_owner owner = no_limits();
    owner.max_cost_usd = 5;
    for (int round = 0; round < 100; round++) {
        struct run_log log = owned_by(owner);
        struct run_part calls[CALLS];
        enum { COMING, ASKING, GRANTED, ENDED } stages[CALLS] = {0};
        double granted[CALLS] = {0}, spent = 0;
        for (int steps = 0, ended = 0; ended < CALLS; steps++) {
            assert_true(steps < 100000);
            size_t i = random_below(&random, CALLS);
            if (stages[i] == COMING) {
                calls[i] = call_at(1, 0, 1000, PART_OPEN);
                calls[i].cost_usd = 0.2 + 4 * random_unit(&random);
                take(&log, calls[i]);
                stages[i] = ASKING;
            } else if (stages[i] == ASKING) {
                struct run_ruling ruling = judge_at(&log, calls[i], 2);
                granted[i] = ruling.verdict == RUN_GO ? ruling.granted_usd : 0;
                stages[i] = ruling.verdict == RUN_WAIT ? ASKING : GRANTED;
            } else if (stages[i] == GRANTED) {
                calls[i].flags = granted[i] > 0 ? 0 : PART_REFUSED;
                spent += calls[i].cost_usd = granted[i] * fmin(2 * random_unit(&random), 1);
                take(&log, calls[i]);
                stages[i] = ENDED;
                ended++;
            }
        }
        assert_true(spent <= 5 + 1e-9 && spent > 4.5);
        run_log_free(&log);
    }
}

static void a_full_log_refuses_calls_only_where_there_are_limits(void **state) {
    (void)state;
    for (int has_limit = 0; has_limit < 2; has_limit++) {
        struct run_owner owner = no_limits();
        owner.max_repeats = has_limit ? 3 : NONE;
        struct run_log log = owned_by(owner);
        while (log.count < RUN_PARTS_MAX)
            assert_int_equal(take(&log, span_at(TIME_OTHER, 1, 1)), RUN_TAKEN);
        struct run_part call = call_at(5, 0, 0, PART_OPEN);
        assert_int_equal(take(&log, call), RUN_NO_ROOM);
        assert_int_equal(judge_at(&log, call, 5).verdict, has_limit ? RUN_REFUSE : RUN_GO);
        assert_int_equal(take(&log, part_at(RUN_PART_FINISH, 9, 0)), RUN_TAKEN);
        assert_true(summary_of(&log).flags & RUN_FULL);
        run_log_free(&log);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gap_after_a_tool_call_is_tool_time_until_a_span_says_better),
        cmocka_unit_test(figures_equal_a_count_by_milliseconds_in_any_order),
        cmocka_unit_test(a_finish_waits_for_parts_that_another_node_still_owes),
        cmocka_unit_test(a_wait_for_approval_moves_the_deadline),
        cmocka_unit_test(parallel_calls_never_spend_more_than_the_limit_and_never_all_wait),
        cmocka_unit_test(a_full_log_refuses_calls_only_where_there_are_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
