/* The table of accounts: its bounds, its exactness across threads, and its way to disk and back. */
#include <pthread.h>

#include "services/quota/ledger_disk.h"
#include "stored.h"

#define DOLLAR INT64_C(1000000000)
#define AT(seconds, day) ((struct quota_time){(1000 + (seconds)) * NS_PER_S, MAY_1 + (day)})

enum { MAY_1 = 19844, ROOM = 1000, FLOOD = 100000 };

static const struct quota one_a_minute = {1, NONE, NONE, NAN, NAN};
static const struct quota daily = {NONE, NONE, NONE, 1, NAN};
static const struct quota monthly = {NONE, NONE, NONE, NAN, 1};

enum result { SERVED, LIMITED, NO_ROOM };

/* A whole call that costs a dollar, under one quota: the user's, if there is a user. */
static enum result call(struct ledger *ledger, const struct quota *quota, const char *tenant,
                        const char *user, struct quota_time time) {
    struct reservation reservation = {.estimate.cost = DOLLAR};
    struct denial denial;
    reservation.quotas[user ? SCOPE_USER : SCOPE_TENANT] = quota;
    struct applicant applicant = {span_of(tenant), span_of(user), ROOM, ROOM};
    if (!ledger_reserve(ledger, &applicant, &reservation, time, &denial))
        return denial.no_room ? NO_ROOM : LIMITED;
    ledger_settle(ledger, &reservation, 0, DOLLAR, time);
    ledger_record(ledger, 0,
                  &(struct ledger_entry){
                      time.day, {span_of(tenant), span_of(user)}, .figures[USED_NANOS] = DOLLAR});
    return SERVED;
}

/* Returns how many were served. They are users of `tenant`, or tenants if that is NULL. */
static int flood(struct ledger *ledger, const struct quota *quota, const char *tenant, int count,
                 struct quota_time time) {
    static int serial;
    int served = 0;
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "name-%d", serial++);
        served += call(ledger, quota, tenant ? tenant : name, tenant ? name : NULL, time) == SERVED;
    }
    return served;
}

static void open_table(struct database *db) {
    assert_true(
        database_open(db, &(struct location){.data_dir = scratch}, &ledger_layout, DATABASE_WRITE));
}

static void save_within(struct ledger *ledger, struct database *db, int64_t rows_limit) {
    struct ledger_batch batch = {0};
    ledger_take_shard(ledger, 0, &batch, AT(0, 0));
    database_begin(db);
    ledger_write(db, &(struct ledger_writer){1, .rows_limit = rows_limit}, &batch);
    assert_true(database_commit(db));
    ledger_batch_free(&batch);
}

static struct ledger *restored(struct database *db, int64_t room, struct quota_time time) {
    struct ledger *ledger = ledger_new();
    ledger_configure(ledger, room, true);
    assert_true(ledger_restore(ledger, db, time));
    return ledger;
}

static void passing_names_take_turns_in_a_bounded_table(void **state) {
    (void)state;
    struct ledger *ledger = ledger_new();
    for (int minute = 0; minute < FLOOD / 500; minute++) {
        struct quota_time time = AT(minute * INT64_C(60), 0);
        assert_int_equal(call(ledger, &one_a_minute, "steady", NULL, time), SERVED);
        assert_int_equal(flood(ledger, &one_a_minute, NULL, 500, time), 500);
        assert_int_equal(call(ledger, &one_a_minute, "steady", NULL, time), LIMITED);
    }
    assert_int_equal(ledger_count(ledger).tenants, ROOM);
    ledger_free(ledger);
}

static void a_flood_loses_nobodys_spend(void **state) {
    (void)state;
    struct database db;
    open_table(&db);
    struct ledger *ledger = ledger_new();
    assert_int_equal(call(ledger, &monthly, "acme", NULL, AT(0, 0)), SERVED);
    assert_int_equal(flood(ledger, &daily, NULL, FLOOD, AT(0, 0)), ROOM - 1);
    assert_int_equal(flood(ledger, &daily, NULL, FLOOD, AT(0, 1)), 0); /* none is read yet */
    assert_int_equal(call(ledger, &monthly, "acme", NULL, AT(0, 1)), LIMITED);
    save_within(ledger, &db, ROOM);
    assert_int_equal(database_number(&db, "SELECT sum(nano_usd) FROM ledger"), ROOM * DOLLAR);
    ledger_free(ledger);

    ledger = restored(&db, ROOM, AT(0, 1));
    assert_int_equal(call(ledger, &monthly, "acme", NULL, AT(0, 30)), LIMITED);
    assert_int_equal(call(ledger, &monthly, "acme", NULL, AT(0, 31)), SERVED);
    ledger_free(ledger);
    database_close(&db);
}

static void made_up_names_are_folded_and_lose_no_cost(void **state) {
    (void)state;
    struct database db;
    open_table(&db);
    struct ledger *ledger = ledger_new();
    for (int i = 0; i < 2 * FLOOD; i++) {
        char name[32];
        snprintf(name, sizeof name, "name-%d", i);
        bool is_named = i % 2;
        struct ledger_entry entry = {MAY_1,
                                     {is_named ? SPAN("acme") : span_of(name), span_of(name)},
                                     .unbounded =
                                         LABEL_BIT(BY_USER) | (is_named ? 0 : LABEL_BIT(BY_TENANT)),
                                     .figures[USED_NANOS] = 1};
        ledger_record(ledger, 0, &entry);
    }
    assert_in_range(ledger_batch_size(&ledger->shards[0].batch), 16 * MIB, 17 * MIB);
    save_within(ledger, &db, 10);
    assert_in_range(database_number(&db, "SELECT count(*) FROM ledger"), 20, 22);
    assert_int_equal(database_number(&db, "SELECT sum(nano_usd) FROM ledger"), 2 * FLOOD);
    assert_int_equal(database_number(&db, "SELECT sum(nano_usd) FROM ledger WHERE tenant = 'acme'"),
                     FLOOD);
    ledger_free(ledger);
    database_close(&db);
}

static void one_tenants_users_leave_room_for_anothers(void **state) {
    (void)state;
    struct ledger *ledger = ledger_new();
    assert_int_equal(flood(ledger, &one_a_minute, "greedy", FLOOD, AT(0, 0)), ROOM * 9 / 10);
    int served = 0; /* one of the two may share the greedy one's hash */
    served += flood(ledger, &one_a_minute, "acme", 40, AT(0, 0));
    served += flood(ledger, &one_a_minute, "beta", 40, AT(0, 0));
    assert_true(served >= 40);
    ledger_free(ledger);
}

static void unsaved_spend_keeps_its_day_and_its_owner(void **state) {
    (void)state;
    struct database db;
    open_table(&db);
    struct ledger *ledger = ledger_new();
    for (int day = -1; day <= 0; day++)
        assert_int_equal(call(ledger, &daily, "ab", "c", AT(0, day)), SERVED);
    assert_int_equal(call(ledger, &daily, "a", "bc", AT(0, 0)), SERVED);
    save_within(ledger, &db, ROOM);
    ledger_free(ledger);
    ledger = restored(&db, ROOM, AT(0, 1));
    struct use use = ledger_use(ledger, SPAN("ab"), SPAN("c"), AT(0, 1));
    assert_int_equal(use.spent_this_month, DOLLAR);
    assert_int_equal(use.spent_today, 0);
    assert_int_equal(database_number(&db, "SELECT count(*) FROM ledger"), 3);
    ledger_free(ledger);
    database_close(&db);
}

struct open_attempt {
    pthread_t thread;
    struct ledger *ledger;
    int served;
};

static void *race(void *argument) {
    static const struct quota quota = {20000, NONE, NONE, NAN, NAN};
    struct open_attempt *open_attempt = argument;
    for (int i = 0; i < 10000; i++)
        open_attempt->served +=
            call(open_attempt->ledger, &quota, "acme", NULL, AT(0, 0)) == SERVED;
    return NULL;
}

static void threads_share_one_limit_exactly(void **state) {
    (void)state;
    struct ledger *ledger = ledger_new();
    struct open_attempt open_attempts[4];
    for (size_t i = 0; i < COUNT(open_attempts); i++) {
        open_attempts[i] = (struct open_attempt){.ledger = ledger};
        assert_int_equal(pthread_create(&open_attempts[i].thread, NULL, race, &open_attempts[i]),
                         0);
    }
    int served = 0;
    for (size_t i = 0; i < COUNT(open_attempts); i++) {
        pthread_join(open_attempts[i].thread, NULL);
        served += open_attempts[i].served;
    }
    assert_int_equal(served, 20000);
    ledger_free(ledger);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passing_names_take_turns_in_a_bounded_table),
        scratch_test(a_flood_loses_nobodys_spend),
        scratch_test(made_up_names_are_folded_and_lose_no_cost),
        cmocka_unit_test(one_tenants_users_leave_room_for_anothers),
        scratch_test(unsaved_spend_keeps_its_day_and_its_owner),
        cmocka_unit_test(threads_share_one_limit_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
