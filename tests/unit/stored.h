/* stored.h: a scratch data directory for each test, and calls to fill it with.
 * Where PACER_TEST_POSTGRES holds a URL, as tests/storage sets it, the data goes to that database,
 * which is emptied for each test. */
#pragma once
#include <ftw.h>
#include <libpq-fe.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/trace/request_id.h"
#include "lib/base/clock.h"
#include "lib/base/random.h"
#include "services/runtime/state.h"
#include "services/store/retention.h"
#include "services/store/store.h"
#include "services/store/summaries.h"
#include "unit.h"

#define US_PER_S INT64_C(1000000)
#define KEEP_ALL ((struct retention){NONE, NONE, NONE, NONE})

#define SHARED_URL getenv("PACER_TEST_POSTGRES")
#define LOCATED(directory) (&(struct location){.data_dir = (directory), .postgres = SHARED_URL})

static char scratch[256], data_dir[300], database_path[320];
/* The start of a UTC day, far enough back for three days of calls to lie in the past. */
static int64_t start_us;

static inline bool empty_shared_database(void) {
    PGconn *server = PQconnectdb(SHARED_URL);
    PGresult *result =
        PQexec(server, "SET client_min_messages = error; DROP SCHEMA IF EXISTS pacer CASCADE");
    bool emptied = PQresultStatus(result) == PGRES_COMMAND_OK;
    PQclear(result);
    PQfinish(server);
    return emptied;
}

static inline int make_scratch(void **state) {
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(scratch, sizeof scratch, "%s/pacer-test-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(scratch) || (SHARED_URL && !empty_shared_database()))
        return -1;
    snprintf(data_dir, sizeof data_dir, "%s/new/data", scratch);
    snprintf(database_path, sizeof database_path, "%s/" DATABASE_FILE, data_dir);
    start_us = (clock_unix_us() / US_PER_DAY - 4) * US_PER_DAY;
    return 0;
}

static inline int remove_one(const char *path, const struct stat *info, int type, struct FTW *at) {
    (void)info, (void)type, (void)at;
    return remove(path);
}

static inline int remove_scratch(void **state) {
    (void)state;
    return nftw(scratch, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

#define scratch_test(name) cmocka_unit_test_setup_teardown(name, make_scratch, remove_scratch)

static inline struct store *open_store(struct retention retention, size_t shards) {
    struct error error;
    struct store *store = state_open_store(LOCATED(data_dir), &retention, shards, &error);
    if (!store)
        fail_msg("%s", error.message);
    return store;
}

/* Closes it, and lets a slow PostgreSQL take what was left in the spool. Returns how many traces
 * were written. */
static inline int64_t close_store(struct store *store) {
    struct store_counts counts = store_close(store);
    int64_t written = counts.written;
    for (int tries = 0; counts.waiting; tries++, written += counts.written) {
        assert_true(tries < 20);
        counts = store_close(open_store(KEEP_ALL, 1));
    }
    return written;
}

static inline struct database open_reader(void) {
    struct database db;
    if (!database_open(&db, LOCATED(data_dir), &traces_layout, DATABASE_READ))
        fail_msg("%s", db.error.message);
    return db;
}

/* A good call of one second, which arrived that long after `start_us`. */
static inline struct trace call_at(int64_t offset_us) {
    static const struct trace_attempt attempt = {
        {"fast", 4}, {"first", 5}, {"ok", 2}, 0,    US_PER_S,
        200,         NAN,          NONE,      NONE, .retry_after_ms = NONE};
    struct trace trace;
    trace_init(&trace);
    trace.id = request_id_floor(start_us + offset_us);
    trace.workflow = SPAN("answer");
    trace.tenant = SPAN("acme");
    trace.model = SPAN("fast");
    trace.http_status = 200;
    trace.total_us = trace.stage_us[STAGE_MODEL] = US_PER_S;
    trace.attempts = &attempt;
    trace.attempt_count = 1;
    trace.within_budget = true;
    return trace;
}

static inline void store_calls(const struct trace *traces, size_t count) {
    struct store *store = open_store(KEEP_ALL, 1);
    for (size_t i = 0; i < count; i++)
        store_add(store, 0, &traces[i]);
    assert_int_equal(close_store(store), count);
}

/* Does all that retention would do at that time. */
static inline void apply_retention(struct retention retention, int64_t offset_us) {
    struct database db;
    assert_true(database_open(&db, LOCATED(data_dir), &traces_layout, DATABASE_WRITE));
    for (int steps = 0; retention_step(&db, &retention, start_us + offset_us); steps++)
        assert_true(steps < 10000);
    assert_false(db.failed);
    database_close(&db);
}

/* Does all that is due, and what a late call has put off. */
static inline void finish_summaries(void) {
    apply_retention(KEEP_ALL, clock_unix_us() + US_PER_HOUR - start_us);
}

/* The same from the start, since the writer may have summed an hour between two batches. */
static inline void summarize(void) {
    struct database db;
    assert_true(database_open(&db, LOCATED(data_dir), &traces_layout, DATABASE_WRITE));
    database_begin(&db);
    const char *next = "SELECT min(start_us) FROM tenant_hours WHERE covered_us > 0";
    for (int64_t hour_us; (hour_us = database_number(&db, "%s", next)) != NONE;)
        summaries_outdate(&db, hour_us);
    assert_true(database_commit(&db));
    database_close(&db);
    finish_summaries();
}
