#include "core/policy/experiment/spending.h"

#include "lib/base/clock.h"
#include "lib/base/random.h"
#include "unit.h"

enum { NODES = 3, AT_ONCE = 8, CAP = 100000 };

struct node {
    struct spending spending;
    int64_t recorded;
    struct grant open[AT_ONCE];
    size_t count;
};

static void renew(struct node *nodes, struct node *node, int64_t now) {
    int64_t asked = spending_plan(&node->spending, now), left = CAP + node->recorded;
    for (size_t i = 0; i < NODES; i++)
        left -= nodes[i].recorded;
    spending_renew(&node->spending, asked, node->recorded = MIN(asked, left));
}

/* Calls start, end and renew in any order, and each costs up to what it was granted. */
static void nodes_spend_most_of_the_cap_and_never_more(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 20; seed++) {
        struct random random = {seed};
        struct node nodes[NODES] = {
            {.spending.cap = CAP}, {.spending.cap = CAP}, {.spending.cap = CAP}};
        int64_t spent = 0, most = seed % 2 ? 3000 : 3 * CAP;
        for (int64_t now = 0; now < 60 * NS_PER_S; now += 10 * NS_PER_MS) {
            struct node *node = &nodes[random_below(&random, NODES)];
            uint64_t step = random_below(&random, 5);
            if (step == 0) {
                renew(nodes, node, now);
            } else if (step < 4 && node->count < AT_ONCE) {
                struct grant grant = spending_reserve(&node->spending, EXPENSE_SHADOW, most, now);
                if (grant.answer == GRANT_WHOLE || grant.answer == GRANT_PART)
                    node->open[node->count++] = grant;
            } else if (node->count) {
                struct grant grant = node->open[--node->count];
                int64_t wanted = 1 + (int64_t)random_below(&random, 3000);
                spent += MIN(wanted, grant.amount);
                spending_settle(&node->spending, EXPENSE_SHADOW, grant, MIN(wanted, grant.amount),
                                wanted > grant.amount);
            }
        }
        assert_in_range(spent, CAP * 9 / 10, CAP);
    }
}

static void a_provider_that_bills_more_than_expected_is_learned_first(void **state) {
    (void)state;
    struct spending s = {.cap = 1000};
    spending_renew(&s, 2000, 1000);
    struct grant first = spending_reserve(&s, EXPENSE_JUDGE, 10, 0);
    assert_int_equal(spending_reserve(&s, EXPENSE_JUDGE, 10, 0).answer, GRANT_WAIT);
    spending_settle(&s, EXPENSE_JUDGE, first, 400, false);
    struct grant second = spending_reserve(&s, EXPENSE_JUDGE, 10, 0);
    assert_int_equal(second.amount, 400);
    assert_int_equal(spending_reserve(&s, EXPENSE_JUDGE, 10, 0).answer, GRANT_WAIT);
    spending_settle(&s, EXPENSE_JUDGE, second, 400, false);
    assert_int_equal(spending_reserve(&s, EXPENSE_JUDGE, 10, 0).answer, GRANT_NONE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nodes_spend_most_of_the_cap_and_never_more),
        cmocka_unit_test(a_provider_that_bills_more_than_expected_is_learned_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
