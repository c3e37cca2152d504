/* The one interface must mean the same on SQLite and on PostgreSQL. */
#include <pthread.h>

#include "lib/db/bulk.h"
#include "lib/db/postgres_statement.h"
#include "stored.h"

static const char *const migrations[] = {
    "CREATE TABLE things (id INTEGER NOT NULL, name TEXT, size INTEGER, bytes BLOB, PRIMARY KEY "
    "(id))"
    " WITHOUT ROWID;",
    "ALTER TABLE things ADD COLUMN later INTEGER;",
};
static const struct layout first = {
    .file = "things.db", .application_id = 1, .migrations = migrations, .latest = 1};
static const struct layout second = {
    .file = "things.db", .application_id = 1, .migrations = migrations, .latest = 2};

static struct database open_things(const struct layout *layout, enum database_use use) {
    struct database db;
    if (!database_open(&db, LOCATED(scratch), layout, use))
        fail_msg("%s", db.error.message);
    return db;
}

static void close_unharmed(struct database *db) {
    if (db->failed)
        fail_msg("%s", db->error.message);
    database_close(db);
}

static void add_things(struct database *db, int64_t from, int64_t to) {
    struct bulk bulk;
    database_begin(db);
    bulk_start(&bulk, db, "INSERT INTO things (id, name)", "");
    for (int64_t id = from; id < to; id++)
        bulk_add(&bulk, SQL_VALUES(SQL_INT(id), id % 2 ? SQL_TEXT(SPAN("odd")) : SQL_NULL));
    assert_int_equal(bulk_flush(&bulk), to - from);
    assert_true(database_commit(db));
}

static void a_scan_that_nobody_wants_ends(void **state) {
    (void)state;
    struct database db = open_things(&first, DATABASE_WRITE);
    add_things(&db, 0, 10000);
    close_unharmed(&db);
    _Atomic bool is_unwanted = false;
    db = open_things(&first, DATABASE_READ);
    db.is_unwanted = &is_unwanted;
    struct statement *rows = database_prepare(&db, "SELECT id FROM things");
    int read = 0;
    while (statement_step(rows))
        is_unwanted = ++read == 3;
    assert_int_equal(read, 3);
    assert_true(db.failed && !db.damaged);
    statement_free(rows);
    database_close(&db);
}

static void values_come_back_as_they_went(void **state) {
    (void)state;
    struct database db = open_things(&first, DATABASE_WRITE);
    const char *insert = "INSERT INTO things VALUES (?1, ?2, ?3, ?4)";
    struct span text = SPAN("it's ?1 \\ $2 \xed\x95\x9c TEXT"), bytes = SPAN("\0\xff'\\");
    database_change(
        &db, insert,
        SQL_VALUES(SQL_INT(INT64_MIN + 1), SQL_TEXT(text), SQL_INT(-7), SQL_BLOB(bytes)));
    database_change(&db, insert,
                    SQL_VALUES(SQL_INT(0), SQL_TEXT(SPAN_NONE), SQL_NULL, SQL_BLOB(SPAN_NONE)));
    database_change(&db, insert, SQL_VALUES(SQL_INT(INT64_MAX), SQL_NULL, SQL_INT(3), SQL_NULL));
    struct statement *rows = database_prepare(&db, "SELECT * FROM things ORDER BY id");
    assert_true(statement_step(rows));
    assert_true(statement_int(rows, 0) == INT64_MIN + 1 && statement_int(rows, 2) == -7);
    assert_true(span_equal(statement_bytes(rows, 1), text));
    assert_true(span_equal(statement_bytes(rows, 3), bytes));
    assert_true(statement_step(rows));
    assert_true(statement_bytes(rows, 1).at && statement_bytes(rows, 3).at);
    assert_true(statement_int(rows, 2) == NONE);
    assert_true(statement_step(rows));
    assert_true(statement_int(rows, 0) == INT64_MAX && statement_int(rows, 2) == 3);
    assert_null(statement_bytes(rows, 1).at);
    assert_false(statement_step(rows));
    statement_free(rows);
    close_unharmed(&db);
}

static void sums_flags_and_order_agree(void **state) {
    (void)state;
    struct database db = open_things(&first, DATABASE_WRITE);
    database_run(&db,
                 "INSERT INTO things (id, name) VALUES (10000000000, 'a'), (-3, 'B'), (0, '?')");
    assert_int_equal(database_number(&db, "SELECT sum(id) FROM things"), 9999999997);
    assert_int_equal(database_number(&db, "SELECT sum(id) FROM things WHERE id > 0"), 10000000000);
    assert_int_equal(database_number(&db, "SELECT count(*) > 2 FROM things"), 1);
    assert_int_equal(database_number(&db, "SELECT id FROM things ORDER BY name DESC"), 10000000000);
    assert_int_equal(database_number(&db, "SELECT length(name) FROM things WHERE name = '?'"), 1);
    assert_int_equal(database_number(&db, "SELECT sum(id) FROM things WHERE id <= 0"), -3);
    close_unharmed(&db);
}

static void reader_keeps_its_moment_through_long_and_nested_scans(void **state) {
    (void)state;
    struct database writer = open_things(&first, DATABASE_WRITE);
    add_things(&writer, 0, 6000);
    struct database reader = open_things(&first, DATABASE_READ);
    add_things(&writer, 6000, 6010);
    struct statement *rows =
        database_prepare(&reader, "SELECT id FROM things WHERE id >= ?1 ORDER BY id");
    /* The first fetch is of 16 rows: end just before, on and after it. */
    static const int64_t starts[] = {0, 5983, 5984, 5985, 6000};
    for (size_t i = 0; i < COUNT(starts); i++) {
        int64_t id = starts[i];
        for (statement_bind(rows, SQL_VALUES(SQL_INT(id))); statement_step(rows); id++) {
            if (id % 1000 == 0)
                assert_int_equal(database_number(&reader, "SELECT count(*) FROM things"), 6000);
            assert_int_equal(statement_int(rows, 0), id);
        }
        assert_int_equal(id, 6000);
    }
    statement_bind(rows, SQL_VALUES(SQL_INT(0)));
    assert_true(statement_step(rows));
    statement_free(rows); /* with rows left */
    assert_false(reader.failed);
    database_run(&reader, "DELETE FROM things");
    assert_true(reader.failed);
    database_close(&reader);
    close_unharmed(&writer);
}

static void failure_undoes_the_transaction_and_no_more(void **state) {
    (void)state;
    struct database db = open_things(&first, DATABASE_WRITE);
    database_begin(&db);
    database_run(&db, "INSERT INTO things (id) VALUES (1)");
    database_run(&db, "INSERT INTO things (id) VALUES (1)");
    assert_false(database_commit(&db));
    add_things(&db, 1, 3);
    /* More statements than are kept prepared, each often enough to be. */
    for (int i = 0; i < 6 * SESSION_PREPARED_MAX; i++)
        assert_int_equal(database_number(&db, "SELECT count(*) + %d FROM things", i / 3),
                         2 + i / 3);
    close_unharmed(&db);
}

static void *count_up(void *unused) {
    struct database db = open_things(&first, DATABASE_WRITE);
    for (int done = 0; done < 50; done += database_commit(&db)) {
        database_begin(&db);
        int64_t id = database_number(&db, "SELECT id FROM things");
        database_change(&db, "UPDATE things SET id = ?1", SQL_VALUES(SQL_INT(id + 1)));
    }
    database_close(&db);
    return unused;
}

static void writers_take_turns(void **state) {
    (void)state;
    struct database db = open_things(&first, DATABASE_WRITE);
    add_things(&db, 0, 1);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_up, NULL), 0);
    for (size_t i = 0; i < COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(database_number(&db, "SELECT id FROM things"), 150);
    close_unharmed(&db);
}

static void assert_refused(const struct layout *layout, enum database_use use, const char *why) {
    struct database db;
    assert_false(database_open(&db, LOCATED(scratch), layout, use));
    assert_contains(db.error.message, why);
    database_close(&db);
}

static void each_layout_has_a_version(void **state) {
    (void)state;
    assert_refused(&first, DATABASE_READ, "no data in");
    struct database db = open_things(&first, DATABASE_WRITE);
    add_things(&db, 0, 5);
    close_unharmed(&db);
    assert_refused(&traces_layout, DATABASE_READ, "no data in");
    assert_refused(&second, DATABASE_READ, "older pacer");
    db = open_things(&second, DATABASE_WRITE);
    assert_int_equal(database_number(&db, "SELECT count(*) FROM things WHERE later IS NULL"), 5);
    close_unharmed(&db);
    assert_refused(&first, DATABASE_READ, "newer pacer");
    assert_refused(&first, DATABASE_WRITE, "newer pacer");
}

static void only_whole_words_outside_quotes_are_respelled(void **state) {
    (void)state;
    struct buf out = buf_with_limit(KIB);
    postgres_respell(&out, "?, ?7, ? 'a ?1 ''BLOB''' \"TEXT\" TEXTS a_BLOB CAST(x AS TEXT) BLOB");
    assert_span_equal(buf_span(&out),
                      "$1, $7, $8 'a ?1 ''BLOB''' \"TEXT\" TEXTS a_BLOB CAST(x AS TEXT) BYTEA");
    buf_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(values_come_back_as_they_went),
        scratch_test(sums_flags_and_order_agree),
        scratch_test(reader_keeps_its_moment_through_long_and_nested_scans),
        scratch_test(failure_undoes_the_transaction_and_no_more),
        scratch_test(a_scan_that_nobody_wants_ends),
        scratch_test(writers_take_turns),
        scratch_test(each_layout_has_a_version),
        cmocka_unit_test(only_whole_words_outside_quotes_are_respelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
