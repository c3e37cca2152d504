/* The table of runs, and what it takes from the cluster's copy of a log. */
#include <stdio.h>

#include "services/runs/run_share.h"
#include "unit.h"

enum { TENANTS = 2000, NAME_SIZE = 16, ROOM = 3 * TENANTS };

static struct span numbered(char name[NAME_SIZE], int number) {
    return (struct span){name, (size_t)snprintf(name, NAME_SIZE, "%d", number)};
}

static struct buf new_mark(void) {
    struct buf bytes = buf_with_limit(RUN_RECORD_MAX);
    struct run_part mark = run_part_new(RUN_PART_MARK);
    run_part_encode(&mark, &bytes);
    return bytes;
}

/* Returns how many parts it had before. */
static size_t add_mark(struct runs *runs, struct span tenant, struct span id) {
    struct run *run = runs_hold(runs, tenant, id, ROOM);
    struct buf bytes = new_mark();
    size_t before = run->log.count;
    assert_int_equal(run_take(run, buf_span(&bytes), FROM_THIS_NODE), RUN_TAKEN);
    buf_free(&bytes);
    runs_release(runs, run);
    return before;
}

static void a_flood_of_runs_takes_none_from_any_other_tenant(void **state) {
    (void)state;
    struct runs *runs = runs_new();
    char name[NAME_SIZE];
    for (int i = 0; i < TENANTS; i++)
        add_mark(runs, numbered(name, i), SPAN("r"));
    for (int i = 0; i < ROOM; i++)
        add_mark(runs, SPAN("loud"), numbered(name, i));
    for (int i = 0; i < TENANTS; i++)
        assert_int_equal(add_mark(runs, numbered(name, i), SPAN("r")), 1);
    assert_int_equal(add_mark(runs, SPAN("loud"), SPAN("0")), 0);
    runs_free(runs);
}

static void each_tenant_has_a_pace_of_its_own(void **state) {
    (void)state;
    struct runs *runs = runs_new();
    char name[NAME_SIZE];
    int64_t now = clock_now();
    for (int i = 0; i < TENANTS; i++) {
        assert_int_equal(runs_pace(runs, numbered(name, i), RUN_PARTS_AT_ONCE, now), 0);
        runs_release(runs, runs_hold(runs, numbered(name, i), SPAN("r"), ROOM));
        assert_int_equal(runs_pace(runs, numbered(name, i), RUN_PARTS_PER_S, now), NS_PER_S);
    }
    runs_free(runs);
}

/* The reply to a node that had read `read` parts: one more, or none if there is no list. */
static void take_reply(struct run *run, const char *epoch, int64_t read) {
    struct buf bytes = new_mark();
    redisReply part = {.type = REDIS_REPLY_STRING, .str = bytes.data, .len = bytes.len};
    redisReply *items[] = {
        &(redisReply){.type = REDIS_REPLY_STRING, .str = (char *)epoch, .len = strlen(epoch)},
        &(redisReply){.type = REDIS_REPLY_INTEGER, .integer = read},
        &(redisReply){.type = REDIS_REPLY_ARRAY,
                      .element = &(redisReply *){&part},
                      .elements = *epoch != '\0'}};
    run_share_take(
        run, &(redisReply){.type = REDIS_REPLY_ARRAY, .element = items, .elements = COUNT(items)});
    buf_free(&bytes);
}

static void a_late_reply_on_another_loop_hides_no_part(void **state) {
    (void)state;
    struct runs *runs = runs_new();
    struct run *run = runs_hold(runs, SPAN("t"), SPAN("r"), ROOM);
    take_reply(run, "7", 0);
    take_reply(run, "", 0);
    take_reply(run, "7", 1);
    assert_int_equal(run->log.count, 2);
    runs_release(runs, run);
    runs_free(runs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_of_runs_takes_none_from_any_other_tenant),
        cmocka_unit_test(each_tenant_has_a_pace_of_its_own),
        cmocka_unit_test(a_late_reply_on_another_loop_hides_no_part),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
