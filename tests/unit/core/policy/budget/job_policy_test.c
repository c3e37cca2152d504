#include "core/policy/budget/job_policy.h"

#include <math.h>

#include "core/policy/budget/message_retry.h"
#include "lib/base/random.h"
#include "unit.h"

#define SECOND_US INT64_C(1000000)
#define HOUR_US (3600 * SECOND_US)

static void items_rest_or_give_up(void **state) {
    (void)state;
    static const struct {
        const char *name;
        struct setback_facts facts;
        int64_t want;
    } rows[] = {
        {"first rest", {SETBACK_OUTAGE, 1, 0, NONE, 0.5}, 500},
        {"usual rest", {SETBACK_OUTAGE, 9, 60 * SECOND_US, NONE, 0.5}, 15000},
        {"longest rest", {SETBACK_OUTAGE, 5000, 23 * HOUR_US, NONE, 0.5}, 300000},
        {"as asked", {SETBACK_OUTAGE, 1, 0, 90000, 0.5}, 90000},
        {"asked too much", {SETBACK_OUTAGE, 1, 0, INT64_MAX, 0.5}, 3600000},
        {"a day of outage", {SETBACK_OUTAGE, 3, 24 * HOUR_US, NONE, 0.5}, NONE},
        {"a new item then", {SETBACK_OUTAGE, 2, 24 * HOUR_US, NONE, 0.5}, 1000},
        {"500s for all", {SETBACK_UNCLEAR, 99, HOUR_US - 1, NONE, 0.5}, 179999},
        {"an hour of them", {SETBACK_UNCLEAR, 99, HOUR_US, NONE, 0.5}, NONE},
        {"a limit may be raised", {SETBACK_SPENT, 2, 0, 86400000, 0.5}, 1000},
        {"the longest month", {SETBACK_SPENT, 9999, 744 * HOUR_US, 1000, 0.5}, 300000},
        {"it never fits", {SETBACK_SPENT, 9999, 768 * HOUR_US, 1000, 0.5}, NONE},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        if (job_item_rest_ms(&rows[i].facts) != rows[i].want)
            fail_msg("%s: %lld", rows[i].name, (long long)job_item_rest_ms(&rows[i].facts));
}

static void a_stopped_gateway_does_not_use_up_a_wait(void **state) {
    (void)state;
    for (enum setback kind = 0; kind < SETBACK_NONE; kind++) {
        struct setback_facts facts = {kind, 99, job_wait_counted_us(kind, 9999 * HOUR_US), NONE, 0};
        assert_int_not_equal(job_item_rest_ms(&facts), NONE);
        assert_int_equal(job_wait_counted_us(kind, 400 * SECOND_US), 400 * SECOND_US);
        assert_int_equal(job_wait_counted_us(kind, -HOUR_US), 0);
    }
}

static void a_strike_needs_an_answer_to_a_later_item(void **state) {
    (void)state;
    assert_false(job_is_strike(&(struct strike_facts){10, 20, NONE, true}));
    assert_false(job_is_strike(&(struct strike_facts){10, 20, 15, false}));
    assert_true(job_is_strike(&(struct strike_facts){10, 20, 20, false}));
    assert_true(job_is_strike(&(struct strike_facts){10, 20, 10, true}));
    assert_false(job_is_strike(&(struct strike_facts){10, 20, 9, true}));
}

static void notices_are_tried_for_about_four_hours(void **state) {
    (void)state;
    struct failed_try try = {.tries = 1, .status = 503};
    int64_t total_ms = 0;
    for (int64_t rest; (rest = message_retry_ms(&try, 0.5)) != NONE; try.tries++)
        total_ms += rest;
    assert_int_equal(try.tries, 12);
    assert_in_range(total_ms, 3.5 * 3600000, 4.5 * 3600000);
    assert_int_equal(message_retry_ms(&(struct failed_try){1, 429, 30000}, 0.5), 30000);
}

enum { ITEMS_MAX = 1000, SLOTS_MAX = 64 };

struct steady_job {
    int total, parallel, upstream_slots;
    double spread; /* of an item's time, about one second */
};

struct timeline {
    int64_t claimed_at[ITEMS_MAX], done_at[ITEMS_MAX];
    int order[ITEMS_MAX]; /* in which they are done */
};

static int soonest(const int64_t *times, int count) {
    int best = 0;
    for (int i = 1; i < count; i++)
        best = times[i] < times[best] ? i : best;
    return best;
}

static void play(const struct steady_job *job, struct random *random, struct timeline *line) {
    int64_t free_at[SLOTS_MAX] = {0}, pending[ITEMS_MAX], now = 0;
    for (int claimed = 0, done = 0; done < job->total; done++) {
        for (; claimed < MIN(job->total, done + job->parallel); claimed++) {
            int slot = soonest(free_at, job->upstream_slots);
            double seconds = 1 + job->spread * (2 * random_unit(random) - 1);
            free_at[slot] = MAX(free_at[slot], now) + (int64_t)(seconds * 1e6);
            line->claimed_at[claimed] = now;
            line->done_at[claimed] = pending[claimed] = free_at[slot];
        }
        int item = line->order[done] = soonest(pending, claimed);
        now = pending[item];
        pending[item] = INT64_MAX;
    }
}

/* From a quarter of the way, to the last few rounds, where one round is all the time left. */
static double worst_error(const struct steady_job *job, const struct timeline *line) {
    struct job_progress progress = {.total = job->total};
    int64_t end = line->done_at[line->order[job->total - 1]];
    double worst = 0;
    assert_int_equal(job_time_left_us(&progress, 0), NONE);
    for (int done = 1; done < job->total; done++) {
        int item = line->order[done - 1];
        if (item >= job->parallel)
            job_pace_add(&progress.pace, line->done_at[item] - line->claimed_at[item],
                         job->parallel);
        progress.done = done;
        progress.under_way = MIN(job->parallel, job->total - done);
        progress.last_done_us = line->done_at[item];
        int64_t moments[] = {line->done_at[item], line->done_at[line->order[done]]};
        for (size_t i = 0; i < COUNT(moments) && done >= job->total / 4; i++) {
            double left = (double)(end - moments[i]);
            double error = (double)job_time_left_us(&progress, moments[i]) - left;
            worst = fmax(worst, fabs(error) / fmax(left, 5.0 * SECOND_US));
        }
    }
    return worst;
}

static void the_estimate_of_a_steady_job_is_within_a_quarter(void **state) {
    (void)state;
    static const struct steady_job jobs[] = {
        {40, 1, 64, 0},      {100, 8, 64, 0},   {100, 8, 64, 0.2}, {1000, 8, 64, 0.5},
        {1000, 64, 64, 0.2}, {200, 32, 2, 0.2}, {100, 512, 4, 0.2}};
    static struct timeline line;
    for (size_t i = 0; i < COUNT(jobs); i++) {
        for (uint64_t seed = 0; seed < 10; seed++) {
            play(&jobs[i], &(struct random){seed}, &line);
            double error = worst_error(&jobs[i], &line);
            if (error > 0.25)
                fail_msg("job %zu, seed %d: off by %.0f%%", i, (int)seed, error * 100);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(items_rest_or_give_up),
        cmocka_unit_test(a_stopped_gateway_does_not_use_up_a_wait),
        cmocka_unit_test(a_strike_needs_an_answer_to_a_later_item),
        cmocka_unit_test(notices_are_tried_for_about_four_hours),
        cmocka_unit_test(the_estimate_of_a_steady_job_is_within_a_quarter)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
