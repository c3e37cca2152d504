/* A node's lease, and its share while the store is down, in virtual time. */
#include <math.h>

#include "core/policy/quota/lease.h"
#include "unit.h"

#define DOLLAR INT64_C(1000000000)
enum { NODES = 3, MARCH_30 = 20542, APRIL_1 = 20544 };

static const struct estimate a_call = {10, 20, .input_cost = 1, .cost = DOLLAR};

struct node {
    struct lease lease;
    struct use use;
};

static struct node node_under(struct quota quota) {
    struct node node = {0};
    lease_init(&node.lease);
    node.lease.quota = quota;
    lease_advance(&node.lease, &node.use, (struct quota_time){1, MARCH_30});
    quota_adopt(&quota, &node.use);
    return node;
}

/* Makes calls, one after another, until one is refused. */
static int calls_apart(struct node *node, double at_s, int64_t day) {
    const struct quota *quota = &node->lease.quota;
    lease_advance(&node->lease, &node->use, (struct quota_time){llround(at_s * 1e9), day});
    for (int count = 0;; count++) {
        struct use apart = lease_use_partitioned(&node->lease, &node->use, NODES),
                   before = node->use;
        if (quota_judge(quota, &apart, &a_call).answer != QUOTA_FITS)
            return count;
        quota_reserve(quota, &node->use, &a_call);
        quota_settle(quota, &node->use, &a_call, a_call.tokens, DOLLAR);
        lease_note(&node->lease, &before, &node->use);
        lease_note_partitioned(&node->lease, &before, &node->use, NODES);
    }
}

static void apart_a_node_has_its_share_of_each_day_and_month(void **state) {
    (void)state;
    struct node node = node_under((struct quota){NONE, NONE, NONE, 90, 180});
    const struct lease_totals totals = {.day = MARCH_30, .spent = {60 * DOLLAR, 90 * DOLLAR}};
    lease_hear_news(&node.lease, &node.use, &totals, true);
    assert_int_equal(calls_apart(&node, 1, MARCH_30), 10);
    assert_int_equal(calls_apart(&node, 2, MARCH_30 + 1), 20); /* the month's share ends first */
    assert_int_equal(calls_apart(&node, 3, APRIL_1), 30);
}

static void apart_a_node_has_its_share_of_a_minute_and_its_refill(void **state) {
    (void)state;
    struct node node = node_under((struct quota){600, NONE, NONE, NAN, NAN});
    const struct lease_totals totals = {.per_minute = {600}, .levels = {INT64_C(300) * 1000}};
    lease_hear_news(&node.lease, &node.use, &totals, true);
    assert_int_equal(calls_apart(&node, 0, MARCH_30), 100);
    assert_in_range(calls_apart(&node, 30, MARCH_30), 99, 100);
}

static void blocks_shrink_to_nothing_near_a_limit(void **state) {
    (void)state;
    static const int64_t spent[] = {0, 88, 100}, blocks[] = {8, 2, 0};
    for (size_t i = 0; i < COUNT(spent); i++) {
        struct node node = node_under((struct quota){NONE, NONE, NONE, 100, NAN});
        assert_false(lease_covers(&node.lease, &a_call, false));
        node.use.spent_today = spent[i] * DOLLAR;
        struct lease_report report = lease_report(&node.lease, &node.use, NODES, true);
        assert_int_equal(report.block[LEASE_MONEY], blocks[i] * DOLLAR);
        assert_int_equal(report.need[LEASE_MONEY], DOLLAR);
    }
}

static void an_answer_keeps_what_was_used_while_it_was_on_its_way(void **state) {
    (void)state;
    struct node node = node_under((struct quota){NONE, NONE, 10, 100, NAN});
    struct lease_report report = lease_report(&node.lease, &node.use, NODES, true);
    assert_int_equal(calls_apart(&node, 1, MARCH_30), 34);
    const struct lease_answer answer = {
        .totals = {.day = MARCH_30, .in_flight = 2, .spent = {5 * DOLLAR, 5 * DOLLAR}}};
    lease_take_answer(&node.lease, &node.use, &report, &answer);
    assert_int_equal(node.use.spent_today, 39 * DOLLAR);
    assert_int_equal(node.use.in_flight, 2);
    report = lease_report(&node.lease, &node.use, NODES, true);
    assert_int_equal(report.spent[PERIOD_DAY], 34 * DOLLAR);
    assert_int_equal(report.seen[PERIOD_DAY], 5 * DOLLAR);
}

static void a_restart_apart_keeps_what_is_left_of_the_share(void **state) {
    (void)state;
    struct node node = node_under((struct quota){NONE, NONE, NONE, 100, NAN});
    for (int period = 0; period < PERIOD_COUNT; period++) {
        node.lease.spent[period] = 25 * DOLLAR;
        lease_restore_unconfirmed(&node.lease, period, 15 * DOLLAR);
    }
    node.use.spent_today = node.use.spent_this_month = 25 * DOLLAR;
    assert_int_equal(calls_apart(&node, 1, MARCH_30), 15);
    assert_int_equal(lease_unconfirmed(&node.lease, PERIOD_DAY), 30 * DOLLAR);
    lease_advance(&node.lease, &node.use, (struct quota_time){NS_PER_S, MARCH_30 + 1});
    assert_int_equal(lease_unconfirmed(&node.lease, PERIOD_DAY), 0);
    assert_int_equal(lease_unconfirmed(&node.lease, PERIOD_MONTH), 30 * DOLLAR);
    struct lease_report report = lease_report(&node.lease, &node.use, NODES, true);
    assert_int_equal(report.seen[PERIOD_MONTH], 10 * DOLLAR);
    assert_int_equal(lease_unconfirmed(&node.lease, PERIOD_MONTH), 30 * DOLLAR);
    const struct lease_answer answer = {.recorded = {0, 40 * DOLLAR}};
    lease_take_answer(&node.lease, &node.use, &report, &answer);
    assert_int_equal(lease_unconfirmed(&node.lease, PERIOD_MONTH), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(apart_a_node_has_its_share_of_each_day_and_month),
        cmocka_unit_test(apart_a_node_has_its_share_of_a_minute_and_its_refill),
        cmocka_unit_test(blocks_shrink_to_nothing_near_a_limit),
        cmocka_unit_test(an_answer_keeps_what_was_used_while_it_was_on_its_way),
        cmocka_unit_test(a_restart_apart_keeps_what_is_left_of_the_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
