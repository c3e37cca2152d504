#include "lib/net/io/loop.h"

#include "lib/base/memory.h"
#include "lib/base/random.h"
#include "unit.h"

enum { OWNERS = 200 };

struct owner {
    struct task task;
    struct timer timer;
    struct loop *loop;
    int64_t due; /* what the timer should hold; 0 while stopped */
    int runs;
};

static int64_t latest_due;

static void note_run(struct task *task) {
    struct owner *owner = CONTAINER_OF(task, struct owner, task);
    assert_true(owner->due >= latest_due && owner->due <= clock_now());
    latest_due = owner->due;
    owner->runs++;
}

static void stop_loop(struct task *task) {
    loop_stop(CONTAINER_OF(task, struct owner, task)->loop);
}

static void init_owner(struct owner *owner, struct loop *loop, void (*run)(struct task *)) {
    *owner = (struct owner){.task.run = run, .timer.wake = &owner->task, .loop = loop};
}

static struct loop *new_loop(void) {
    struct error error;
    struct loop *loop = loop_new(&error);
    assert_non_null(loop);
    latest_due = 0;
    return loop;
}

static int64_t earliest(const struct owner *owners) {
    int64_t due = NEVER;
    for (size_t i = 0; i < OWNERS; i++)
        due = owners[i].due ? MIN(due, owners[i].due) : due;
    return due;
}

static void test_timers_fire_in_order_after_random_changes(void **state) {
    (void)state;
    struct loop *loop = new_loop();
    struct owner owners[OWNERS], last;
    for (size_t i = 0; i < OWNERS; i++)
        init_owner(&owners[i], loop, note_run);
    struct random random = {6};
    int64_t start = clock_now(), spread = 100 * NS_PER_MS;
    for (int round = 0; round < 20000; round++) {
        struct owner *owner = &owners[random_below(&random, OWNERS)];
        uint64_t choice = random_below(&random, 5);
        if (choice == 0 && loop->timers)
            owner = CONTAINER_OF(loop->timers, struct owner, timer.due);
        if (choice < 2) {
            timer_stop(loop, &owner->timer);
            owner->due = 0;
        } else {
            int64_t due = start + (int64_t)random_below(&random, (uint64_t)spread);
            timer_wake_by(loop, &owner->timer, due);
            owner->due = owner->due ? MIN(owner->due, due) : due;
        }
        assert_int_equal(loop->timers ? loop->timers->key : NEVER, earliest(owners));
    }
    init_owner(&last, loop, stop_loop);
    timer_wake_by(loop, &last.timer, start + spread);
    loop_run(loop);
    for (size_t i = 0; i < OWNERS; i++)
        assert_int_equal(owners[i].runs, owners[i].due != 0);
    assert_null(loop->timers);
    loop_free(loop);
}

static void test_a_task_runs_once_unless_cancelled(void **state) {
    (void)state;
    struct loop *loop = new_loop();
    struct owner twice, cancelled;
    init_owner(&twice, loop, note_run);
    init_owner(&cancelled, loop, note_run);
    loop_post(loop, &twice.task);
    loop_post(loop, &cancelled.task);
    loop_post(loop, &twice.task);
    task_cancel(&cancelled.task);
    timer_wake_by(loop, &cancelled.timer, NEVER);
    loop_run_ready(loop);
    assert_int_equal(twice.runs, 1);
    assert_int_equal(cancelled.runs, 0);
    assert_null(loop->timers);
    loop_free(loop);
}

static char steps[16];

/* Takes two steps, and yields between them. */
static void take_steps(struct task *task) {
    struct owner *owner = CONTAINER_OF(task, struct owner, task);
    do
        steps[strlen(steps)] = (char)('0' + ++owner->runs);
    while (owner->runs == 1 && !loop_yield(owner->loop, task));
}

static void lack_memory_and_take_steps(struct task *task) {
    assert_false(memory_lacked());
    memory_note_lack();
    take_steps(task);
}

static void expect_steps(size_t count, void (*run)(struct task *), const char *expected) {
    struct loop *loop = new_loop();
    struct owner owners[3], last;
    memset(steps, 0, sizeof steps);
    for (size_t i = 0; i < count; i++) {
        init_owner(&owners[i], loop, run);
        loop_post_event(loop, &owners[i].task);
    }
    assert_string_equal(steps, "");
    init_owner(&last, loop, stop_loop);
    timer_wake_by(loop, &last.timer, clock_now());
    loop_run(loop);
    assert_string_equal(steps, expected);
    loop_free(loop);
}

static void test_tasks_that_yield_take_each_step_together(void **state) {
    (void)state;
    expect_steps(1, take_steps, "12");
    expect_steps(3, take_steps, "111222");
    expect_steps(2, lack_memory_and_take_steps, "1212");
}

static void *send_all(void *argument) {
    struct owner *owners = argument;
    for (size_t i = 0; i < OWNERS; i++)
        loop_send(owners[i].loop, &owners[i].task);
    return NULL;
}

static void test_another_thread_can_send_tasks(void **state) {
    (void)state;
    struct loop *loop = new_loop();
    struct owner owners[OWNERS];
    for (size_t i = 0; i < OWNERS; i++)
        init_owner(&owners[i], loop, i + 1 < OWNERS ? note_run : stop_loop);
    pthread_t sender;
    assert_int_equal(pthread_create(&sender, NULL, send_all, owners), 0);
    loop_run(loop);
    pthread_join(sender, NULL);
    for (size_t i = 0; i + 1 < OWNERS; i++)
        assert_int_equal(owners[i].runs, 1);
    loop_free(loop);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_timers_fire_in_order_after_random_changes),
        cmocka_unit_test(test_a_task_runs_once_unless_cancelled),
        cmocka_unit_test(test_tasks_that_yield_take_each_step_together),
        cmocka_unit_test(test_another_thread_can_send_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
