#include "services/store/days.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "core/trace/request_id.h"
#include "lib/db/postgres.h"

struct table_name days_table(const struct database *db, enum resolution resolution, int64_t day) {
    static const char *const prefixes[RESOLUTION_COUNT] = {"traces_", "minutes_", "hours_"};
    if (resolution != RESOLUTION_TRACE && !database_is_shared(db))
        return (struct table_name){"rollups"};
    struct table_name name = {""};
    struct tm parts = {0};
    gmtime_r(&(time_t){(time_t)((uint64_t)day * 86400)}, &parts);
    char *end = stpcpy(name.text, prefixes[resolution]);
    strftime(end, sizeof name.text - (size_t)(end - name.text), "%Y%m%d", &parts);
    return name;
}

/* The condition that picks a resolution's rows of the table `days`. */
static const char *of_resolution(const struct database *db, enum resolution resolution) {
    static const char *const conditions[RESOLUTION_COUNT] = {"grain = 0", "grain = 1", "grain = 2"};
    return database_is_shared(db) ? conditions[resolution] : "TRUE";
}

bool days_has(struct database *db, enum resolution resolution, int64_t day) {
    if (resolution != RESOLUTION_TRACE && !database_is_shared(db))
        return true;
    return database_number(db, "SELECT 1 FROM days WHERE %s AND day = %" PRId64,
                           of_resolution(db, resolution), day) == 1;
}

/* Attaching, unlike CREATE ... PARTITION OF, does not wait for readers. */
static void make_partition(struct database *db, enum resolution resolution, int64_t day,
                           const char *table) {
    int64_t from_us = day * US_PER_DAY, to_us = from_us + US_PER_DAY;
    if (resolution == RESOLUTION_TRACE)
        database_run(db,
                     "CREATE TABLE %s (LIKE traces); ALTER TABLE traces ATTACH PARTITION %s"
                     " FOR VALUES FROM (%" PRId64 ") TO (%" PRId64 ")",
                     table, table, request_id_floor(from_us), request_id_floor(to_us));
    else
        database_run(db,
                     "CREATE TABLE %s (LIKE rollups) WITH (fillfactor = 70);"
                     "ALTER TABLE rollups ATTACH PARTITION %s"
                     " FOR VALUES FROM (%d, %" PRId64 ") TO (%d, %" PRId64 ")",
                     table, table, resolution, from_us, resolution, to_us);
    database_run(db, "INSERT INTO days VALUES (%" PRId64 ", %d, '%s')", day, resolution, table);
}

struct table_name days_ensure(struct database *db, enum resolution resolution, int64_t day) {
    struct table_name table = days_table(db, resolution, day);
    if (days_has(db, resolution, day))
        return table;
    if (!database_is_shared(db)) {
        database_run(db,
                     "CREATE TABLE %s (id INTEGER PRIMARY KEY, record BLOB);"
                     "INSERT INTO days VALUES (%" PRId64 ")",
                     table.text, day);
        return table;
    }
    postgres_take_turn(db);
    if (!days_has(db, resolution, day)) /* another node may have been first */
        make_partition(db, resolution, day, table.text);
    return table;
}

int64_t days_oldest(struct database *db, enum resolution resolution) {
    return database_number(db, "SELECT min(day) FROM days WHERE %s", of_resolution(db, resolution));
}

int64_t days_next(struct database *db, enum resolution resolution, int64_t day) {
    return database_number(db, "SELECT min(day) FROM days WHERE %s AND day >= %" PRId64,
                           of_resolution(db, resolution), day);
}

void days_drop(struct database *db, enum resolution resolution, int64_t day) {
    /* It waits for readers, and all others wait behind it: so not for long. */
    if (database_is_shared(db))
        database_run(db, "SET LOCAL lock_timeout = '250ms'");
    database_run(db, "DROP TABLE %s; DELETE FROM days WHERE %s AND day = %" PRId64,
                 days_table(db, resolution, day).text, of_resolution(db, resolution), day);
}

bool days_exceed(struct database *db, int64_t max_bytes) {
    return database_number(db, "SELECT count(*) FROM days WHERE grain = %d", RESOLUTION_TRACE) >
               1 &&
           database_number(db, "SELECT sum(pg_total_relation_size(to_regclass(name))) FROM days") >
               max_bytes;
}
