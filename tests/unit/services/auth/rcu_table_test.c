#include "services/auth/rcu_table.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "lib/base/map.h"
#include "unit.h"

enum { ROUNDS = 2000, READERS = 2 };

struct member {
    struct span key;
    int number;
};

static struct rcu_table table;
static atomic_bool is_over;
static atomic_int misses;

static struct span *find(int number) {
    return rcu_table_find(&table, MAP_KEY(number));
}

static void drop(struct span *key) {
    rcu_table_remove(&table, key);
    rcu_wait();
    free(CONTAINER_OF(key, struct member, key));
}

static void put(int number) {
    struct span *old = find(number);
    struct member *member = malloc(sizeof *member);
    assert_non_null(member);
    assert_true(rcu_table_reserve(&table));
    *member = (struct member){MAP_KEY(member->number), number};
    rcu_table_put(&table, &member->key);
    if (old)
        drop(old);
}

static bool has_first(void) {
    RCU_READ();
    struct span *key = find(0);
    return key && CONTAINER_OF(key, struct member, key)->number == 0;
}

static void *read_first(void *unused) {
    for (; !is_over; sched_yield())
        misses += !has_first();
    return unused;
}

/* The sanitizers report any member or slots that were freed too soon. */
static void a_member_is_found_while_it_is_replaced_and_the_table_grows(void **state) {
    (void)state;
    pthread_t readers[READERS];
    put(0);
    for (size_t i = 0; i < READERS; i++)
        assert_int_equal(pthread_create(&readers[i], NULL, read_first, NULL), 0);
    for (int number = 1; number <= ROUNDS; number++) {
        put(0);
        put(number);
        if (number % 2)
            drop(find(number));
    }
    is_over = true;
    for (size_t i = 0; i < READERS; i++)
        pthread_join(readers[i], NULL);
    assert_int_equal(misses, 0);
    assert_int_equal(table.count, ROUNDS / 2 + 1);
    for (int number = 0; number <= ROUNDS; number++)
        assert_int_equal(find(number) == NULL, number % 2);
    struct span *key;
    for (size_t at = 0; (key = rcu_table_next(&table, &at));)
        drop(key);
    assert_int_equal(table.count, 0);
    rcu_table_free(&table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_member_is_found_while_it_is_replaced_and_the_table_grows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
