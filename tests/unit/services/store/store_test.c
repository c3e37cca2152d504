#include <pthread.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/db/postgres.h"
#include "services/store/rollups.h"
#include "stored.h"

#define await(condition)                                                                           \
    for (int64_t until = clock_now() + 60 * NS_PER_S; !(condition); usleep(5000))                  \
    assert_true(clock_now() < until)

static void add_calls(struct store *store, int64_t from, int64_t to, int64_t step_us) {
    for (int64_t i = from; i < to; i++) {
        struct trace trace = call_at(i * step_us);
        store_add(store, 0, &trace);
    }
}

struct job_counts {
    int64_t calls[RESOLUTION_COUNT];
    int64_t oldest_us, newest_us; /* of the traces, from start_us */
};

static bool count_trace(void *context, const struct record *record) {
    struct job_counts *job_counts = context;
    int64_t offset_us = request_id_unix_us(record->trace.id) - start_us;
    if (job_counts->calls[RESOLUTION_TRACE]++ == 0)
        job_counts->oldest_us = offset_us;
    else
        assert_true(offset_us > job_counts->newest_us);
    job_counts->newest_us = offset_us;
    return true;
}

static void count_rollup(void *context, const struct rollup *rollup) {
    struct aggregate aggregate = {0};
    assert_true(aggregate_merge_encoded(&aggregate, rollup->aggregate));
    *(int64_t *)context += (int64_t)aggregate.sums[SUM_CALLS];
    aggregate_free(&aggregate);
}

static struct job_counts take_census(void) {
    struct job_counts job_counts = {0};
    struct database db = open_reader();
    traces_scan(&db, ALL_TIME, OLDEST_FIRST, count_trace, &job_counts);
    for (enum resolution resolution = RESOLUTION_MINUTE; resolution < RESOLUTION_COUNT;
         resolution++) {
        rollups_scan(&db, resolution, ALL_TIME, count_rollup, &job_counts.calls[resolution]);
        if (!SHARED_URL)
            assert_int_equal(rollups_bytes(&db, resolution),
                             database_number(&db,
                                             "SELECT total(2 * length(labels) + length(tally)) "
                                             "FROM rollups WHERE grain = %d",
                                             resolution));
    }
    assert_false(db.failed);
    database_close(&db);
    return job_counts;
}

static void assert_each_resolution_has(int64_t calls) {
    struct job_counts job_counts = take_census();
    for (enum resolution resolution = 0; resolution < RESOLUTION_COUNT; resolution++)
        assert_int_equal(job_counts.calls[resolution], calls);
}

static struct stat stat_of(const char *suffix) {
    char path[400];
    struct stat info = {0};
    snprintf(path, sizeof path, "%s%s", data_dir, suffix);
    assert_int_equal(stat(path, &info), 0);
    return info;
}

static sqlite3 *connect_and_run(const char *sql) {
    sqlite3 *other;
    assert_int_equal(sqlite3_open(database_path, &other), SQLITE_OK);
    sqlite3_busy_timeout(other, 30000);
    assert_int_equal(sqlite3_exec(other, sql, NULL, NULL, NULL), SQLITE_OK);
    return other;
}

struct feeder {
    struct store *store;
    size_t shard;
};

static void *feed_backwards(void *argument) {
    const struct feeder *feeder = argument;
    for (int64_t i = 1999; i >= 0; i--) {
        struct trace trace =
            call_at(i / 20 * 2000 * US_PER_S + i % 20 * 3 + (int64_t)feeder->shard);
        store_add(feeder->store, feeder->shard, &trace);
    }
    return NULL;
}

static void shards_out_of_order_and_across_days(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 3);
    struct feeder feeders[] = {{store, 0}, {store, 1}, {store, 2}};
    pthread_t threads[COUNT(feeders)];
    for (size_t i = 0; i < COUNT(feeders); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, feed_backwards, &feeders[i]), 0);
    for (size_t i = 0; i < COUNT(feeders); i++)
        pthread_join(threads[i], NULL);
    await(store_counts(store).written == 6000);
    assert_each_resolution_has(6000); /* read while the store is open */
    assert_int_equal(store_close(store).dropped, 0);

    store = open_store(KEEP_ALL, 1);
    add_calls(store, 5, 6, US_PER_S); /* late, into a minute that is already there */
    store_close(store);
    assert_each_resolution_has(6001);
}

static void directory_is_private_and_held_once(void **state) {
    (void)state;
    mode_t mask = umask(0);
    struct store *store = open_store(KEEP_ALL, 1);
    umask(mask);
    assert_int_equal(stat_of("").st_mode & 0777, 0700);
    static const char *const files[] = {"/lock", "/pacer.db", "/pacer.db-wal", "/pacer.db-shm"};
    for (size_t i = 0; i < COUNT(files); i++)
        assert_int_equal(stat_of(files[i]).st_mode & 0777, 0600);
    struct error error;
    assert_null(state_open_store(LOCATED(data_dir), &KEEP_ALL, 1, &error));
    assert_contains(error.message, "in use by another pacer");
    assert_null(state_open_store(LOCATED(database_path), &KEEP_ALL, 1, &error));
    assert_contains(error.message, "Not a directory");
    store_close(store);
    store_close(open_store(KEEP_ALL, 1));
}

static void idle_writer_writes_nothing(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 1);
    add_calls(store, 0, 10, 1);
    store_close(store); /* which also does the upkeep that such old calls are due */
    store = open_store(KEEP_ALL, 1);
    struct stat before = stat_of("/pacer.db-wal");
    store_set_retention(store,
                        &(struct retention){NONE, NONE, 1 << 30, NONE}); /* makes it look again */
    usleep(1100 * 1000);
    struct stat after = stat_of("/pacer.db-wal");
    assert_memory_equal(&after.st_mtim, &before.st_mtim, sizeof after.st_mtim);
    store_close(store);
}

static void assert_refused_and_unharmed(const char *why) {
    struct buf before = buf_with_limit(GIB), after = buf_with_limit(GIB);
    struct error error;
    struct database db;
    assert_true(buf_add_file(&before, database_path));
    assert_null(state_open_store(LOCATED(data_dir), &KEEP_ALL, 1, &error));
    assert_contains(error.message, why);
    assert_false(database_open(&db, LOCATED(data_dir), &traces_layout, DATABASE_READ));
    assert_contains(db.error.message, why);
    database_close(&db);
    assert_true(buf_add_file(&after, database_path));
    assert_true(span_equal(buf_span(&before), buf_span(&after)));
    buf_free(&before);
    buf_free(&after);
}

static void overwrite(long offset, size_t count) {
    FILE *file = fopen(database_path, "r+");
    assert_non_null(file);
    fseek(file, offset, SEEK_SET);
    while (count--)
        fputc('x', file);
    fclose(file);
}

static void newer_foreign_and_damaged_files_are_refused(void **state) {
    (void)state;
    store_close(open_store(KEEP_ALL, 1));
    sqlite3_close(connect_and_run("PRAGMA user_version = 999"));
    assert_refused_and_unharmed("newer pacer");
    sqlite3_close(connect_and_run("PRAGMA application_id = 0; PRAGMA user_version = 0"));
    assert_refused_and_unharmed("not a pacer database");
    assert_int_equal(truncate(database_path, 20000), 0);
    assert_refused_and_unharmed("is damaged");
    overwrite(0, 100);
    assert_refused_and_unharmed("is damaged");
}

static void damage_found_later_stops_all_writing(void **state) {
    (void)state;
    struct trace trace = call_at(0);
    store_calls(&trace, 1);
    overwrite(stat_of("/pacer.db").st_size - 16384, 16384); /* the day's table */
    struct stat before = stat_of("/pacer.db");
    struct store *store = open_store(KEEP_ALL, 1);
    add_calls(store, 1, 4, 1);
    await(store_counts(store).failing);
    assert_int_equal(store_close(store).dropped, 3);
    struct stat after = stat_of("/pacer.db");
    assert_memory_equal(&after.st_mtim, &before.st_mtim, sizeof after.st_mtim);
}

static void locked_database_delays_then_drops_what_does_not_fit(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 64); /* many shards make each small */
    sqlite3 *other = connect_and_run("BEGIN IMMEDIATE");
    add_calls(store, 0, 100, 1000);
    await(store_counts(store).failing);
    assert_int_equal(store_counts(store).dropped, 0);
    add_calls(store, 100, 30000, 1000);
    int64_t dropped = store_counts(store).dropped;
    assert_in_range(dropped, 1, 29000);
    sqlite3_close(other);
    await(!store_counts(store).failing);
    struct store_counts counts = store_close(store);
    assert_int_equal(counts.dropped, dropped);
    assert_int_equal(counts.written, 30000 - dropped);
    assert_each_resolution_has(counts.written);
}

static void full_disk_loses_nothing_if_room_comes_back(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 1);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){300 * KIB, usual.rlim_max});
    add_calls(store, 0, 20000, 1000);
    await(store_counts(store).failing);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(store_close(store).dropped, 0);
    assert_each_resolution_has(20000);
}

static void kill_leaves_rollups_and_traces_in_step(void **state) {
    (void)state;
    store_close(open_store(KEEP_ALL, 1));
    for (int64_t round = 0, before = 0; round < 3; round++) {
        pid_t child = fork();
        assert_true(child >= 0);
        if (child == 0) {
            alarm(120);
            struct store *store = open_store(KEEP_ALL, 64);
            for (int64_t i = round * 10000000;; i += 200, usleep(SHARED_URL ? 50000 : 1000))
                add_calls(store, i, i + 200, 5000);
        }
        await(take_census().calls[RESOLUTION_TRACE] > before);
        usleep((useconds_t)(round * 17000));
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
        before = take_census().calls[RESOLUTION_TRACE];
        struct store *store = open_store(KEEP_ALL, 1);
        await(store_counts(store).waiting == 0);
        store_close(store);
        if (SHARED_URL) /* the spool may have held more */
            before = MAX(before, take_census().calls[RESOLUTION_TRACE]);
        assert_each_resolution_has(before);
    }
}

static void each_resolution_expires_in_its_own_time(void **state) {
    (void)state;
    enum { DAY_MS = 86400000, HOUR_MS = 3600000 };
    struct store *store = open_store(KEEP_ALL, 1);
    add_calls(store, 0, 72, US_PER_HOUR);
    store_close(store);
    apply_retention((struct retention){DAY_MS, 2 * DAY_MS, NONE, NONE}, 71 * US_PER_HOUR + 1);
    struct job_counts job_counts = take_census();
    assert_int_equal(job_counts.oldest_us, US_PER_DAY); /* whole days only */
    int64_t rolled_up = SHARED_URL ? 72 : 49;           /* there, rollups go in whole days too */
    assert_int_equal(job_counts.calls[RESOLUTION_HOUR], rolled_up);
    assert_int_equal(job_counts.calls[RESOLUTION_MINUTE], rolled_up);
    apply_retention((struct retention){2 * HOUR_MS, NONE, NONE, NONE}, 71 * US_PER_HOUR);
    assert_int_equal(take_census().oldest_us, 69 * US_PER_HOUR);
    apply_retention(KEEP_ALL, 30 * US_PER_DAY);
    job_counts = take_census();
    assert_int_equal(job_counts.calls[RESOLUTION_HOUR], rolled_up);
    assert_int_equal(job_counts.calls[RESOLUTION_MINUTE], 0);
    apply_retention((struct retention){NONE, 3 * HOUR_MS, NONE, NONE}, 71 * US_PER_HOUR);
    assert_int_equal(take_census().calls[RESOLUTION_HOUR], 4);
    apply_retention((struct retention){DAY_MS, DAY_MS, NONE, NONE}, 30 * US_PER_DAY);
    assert_each_resolution_has(0);
}

static void size_limit_removes_the_oldest_and_shrinks_the_file(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 1);
    add_calls(store, 0, 60000, 1000);
    await(store_counts(store).written == 60000);
    store_set_retention(store, &(struct retention){NONE, NONE, MIB, NONE});
    await(take_census().calls[RESOLUTION_TRACE] < 60000);
    add_calls(store, 60000, 90000, 1000);
    store_close(store);
    apply_retention((struct retention){NONE, NONE, MIB, NONE}, 0);
    struct job_counts job_counts = take_census();
    assert_in_range(stat_of("/pacer.db").st_size, MIB / 2, MIB);
    assert_int_equal(job_counts.newest_us, 89999 * 1000);
    assert_int_equal(job_counts.oldest_us, (90000 - job_counts.calls[RESOLUTION_TRACE]) * 1000);
    assert_int_equal(job_counts.calls[RESOLUTION_HOUR], 90000);
}

static void rollups_do_not_crowd_out_traces(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 1);
    for (int64_t i = 0; i < 12000; i++) {
        struct trace trace = call_at(i * 20 * US_PER_S);
        trace.status = (enum call_status)(i % 3);
        store_add(store, 0, &trace);
    }
    store_close(store);
    apply_retention((struct retention){NONE, NONE, MIB, NONE}, 0);
    struct job_counts job_counts = take_census();
    assert_true(stat_of("/pacer.db").st_size <= (off_t)MIB);
    assert_true(job_counts.calls[RESOLUTION_TRACE] > 1000);
    assert_in_range(job_counts.calls[RESOLUTION_MINUTE], 1, 11999);
    assert_int_equal(job_counts.calls[RESOLUTION_HOUR], 12000);
}

static struct store *open_node(size_t number) {
    char directory[400];
    struct error error;
    snprintf(directory, sizeof directory, "%s/%zu", scratch, number);
    struct store *store = state_open_store(LOCATED(directory), &KEEP_ALL, 1, &error);
    if (!store)
        fail_msg("%s", error.message);
    return store;
}

/* All start on an empty database, and write to the same minutes under the same labels. */
static void *run_node(void *argument) {
    struct feeder *node = argument;
    node->store = open_node(node->shard);
    for (int64_t i = 0; i < 3000; i++, usleep(500)) {
        struct trace trace = call_at(i % 3 * US_PER_DAY + i * 4 + (int64_t)node->shard);
        store_add(node->store, 0, &trace);
    }
    return NULL;
}

static void nodes_that_write_at_once_lose_nothing(void **state) {
    (void)state;
    struct feeder nodes[] = {{.shard = 0}, {.shard = 1}, {.shard = 2}, {.shard = 3}};
    pthread_t threads[COUNT(nodes)];
    for (size_t i = 0; i < COUNT(nodes); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_node, &nodes[i]), 0);
    for (size_t i = 0; i < COUNT(nodes); i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < COUNT(nodes); i++)
        assert_int_equal(store_close(nodes[i].store).written, 3000);
    assert_each_resolution_has(12000);
    struct database db = open_reader();
    assert_int_equal(database_number(&db, "SELECT count(*) FROM series WHERE sender > 0"), 4);
    assert_int_equal(database_number(&db, "SELECT count(*) FROM rollups"), 6);
    database_close(&db);
}

static int64_t count_partitions(void) {
    struct database db = open_reader();
    int64_t count = database_number(&db, "SELECT count(*) FROM pg_class WHERE relispartition"
                                         " AND relkind = 'r'");
    database_close(&db);
    return count;
}

static void partitions_go_whole_and_not_from_under_a_reader(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 1);
    add_calls(store, 0, 72, US_PER_HOUR);
    store_close(store);
    assert_int_equal(count_partitions(), 9);
    struct retention tiny = {NONE, NONE, 1, NONE};
    struct database writer, reader = open_reader();
    assert_int_equal(database_number(&reader, "SELECT count(*) FROM traces"), 72);
    assert_true(database_open(&writer, LOCATED(data_dir), &traces_layout, DATABASE_WRITE));
    assert_false(retention_step(&writer, &tiny, start_us));
    assert_int_equal(postgres_fault(&writer), POSTGRES_LOCKED);
    assert_int_equal(database_number(&reader, "SELECT count(*) FROM traces"), 72);
    database_close(&reader);
    database_close(&writer);

    apply_retention(tiny, 0);
    assert_int_equal(count_partitions(), 7);
    assert_int_equal(take_census().oldest_us, 2 * US_PER_DAY); /* the newest day stays */
}

static void refused_trace_does_not_hold_up_the_others(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 1);
    struct random random = {1};
    char noise[2 * RECORD_TEXT_MAX]; /* too long for an index, even compressed */
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (char)(' ' + random_below(&random, 90));
    struct trace odd = call_at(10);
    odd.workflow = (struct span){noise, RECORD_TEXT_MAX};
    odd.model = (struct span){noise + RECORD_TEXT_MAX, RECORD_TEXT_MAX};
    add_calls(store, 0, 10, 1);
    store_add(store, 0, &odd);
    add_calls(store, 11, 21, 1);
    await(store_counts(store).written == 20);
    assert_int_equal(store_close(store).dropped, 1);
    assert_each_resolution_has(20);
}

static struct store *open_cut_off(struct retention retention) {
    struct error error;
    char url[512]; /* libpq refuses it before it tries to connect */
    snprintf(url, sizeof url, "%s?sslmode=neither", SHARED_URL);
    struct store *store =
        state_open_store(&(struct location){data_dir, url}, &retention, 64, &error);
    assert_non_null(store);
    assert_true(store_counts(store).is_cut_off);
    return store;
}

static void spool_is_bounded_and_what_it_holds_arrives(void **state) {
    (void)state;
    struct store *store = open_cut_off((struct retention){NONE, NONE, 64 * KIB, NONE});
    add_calls(store, 0, 2000, 1000);
    await(store_counts(store).waiting > 0);
    add_calls(store, 2000, 40000, 1000);
    struct store_counts counts = store_close(store);
    assert_in_range(counts.waiting, 500, 20000);
    assert_int_equal(counts.waiting + counts.dropped, 40000);
    store_close(open_store(KEEP_ALL, 1));
    assert_each_resolution_has(counts.waiting);
}

static void damaged_segment_is_counted_and_passed_over(void **state) {
    (void)state;
    for (int64_t from = 0; from < 30; from += 10) {
        struct store *store = open_cut_off(KEEP_ALL);
        add_calls(store, from, from + 10, 1);
        store_close(store);
    }
    snprintf(database_path, sizeof database_path, "%s/spool.db", data_dir);
    sqlite3_close(connect_and_run("UPDATE parcels SET items = substr(items, 2)"
                                  " WHERE sender = (SELECT min(sender) FROM parcels)"));
    struct store_counts counts = store_close(open_store(KEEP_ALL, 1));
    assert_int_equal(counts.dropped, 10);
    assert_int_equal(counts.written, 20);
    assert_each_resolution_has(20);
}

int main(void) {
    const struct CMUnitTest on_both[] = {
        scratch_test(shards_out_of_order_and_across_days),
        scratch_test(kill_leaves_rollups_and_traces_in_step),
        scratch_test(each_resolution_expires_in_its_own_time),
    };
    const struct CMUnitTest embedded[] = {
        scratch_test(directory_is_private_and_held_once),
        scratch_test(idle_writer_writes_nothing),
        scratch_test(newer_foreign_and_damaged_files_are_refused),
        scratch_test(damage_found_later_stops_all_writing),
        scratch_test(locked_database_delays_then_drops_what_does_not_fit),
        scratch_test(full_disk_loses_nothing_if_room_comes_back),
        scratch_test(size_limit_removes_the_oldest_and_shrinks_the_file),
        scratch_test(rollups_do_not_crowd_out_traces),
    };
    const struct CMUnitTest shared[] = {
        scratch_test(nodes_that_write_at_once_lose_nothing),
        scratch_test(partitions_go_whole_and_not_from_under_a_reader),
        scratch_test(refused_trace_does_not_hold_up_the_others),
        scratch_test(spool_is_bounded_and_what_it_holds_arrives),
        scratch_test(damaged_segment_is_counted_and_passed_over),
    };
    int failed = cmocka_run_group_tests(on_both, NULL, NULL);
    return failed + (SHARED_URL ? cmocka_run_group_tests(shared, NULL, NULL)
                                : cmocka_run_group_tests(embedded, NULL, NULL));
}
