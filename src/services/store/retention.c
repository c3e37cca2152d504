#include "services/store/retention.h"

#include <inttypes.h>

#include "lib/base/clock.h"
#include "lib/db/postgres.h"
#include "lib/db/sqlite.h"
#include "services/store/days.h"
#include "services/store/notes.h"
#include "services/store/rollups.h"
#include "services/store/summaries.h"

/* Each step is short, so that new traces get their turn. */
enum { TRACES_PER_STEP = 50000, ROLLUPS_PER_STEP = 2000, PAGES_PER_STEP = 1024 };
enum { TYPICAL_TRACE_BYTES = 256, TYPICAL_ROLLUP_BYTES = 2048 };
/* Minutes only serve the edges of a report, and take far more room than hours. */
#define MINUTES_KEPT_US (14 * US_PER_DAY)
#define WORK_AT_MOST_NS (200 * NS_PER_MS)
#define SPARE_BYTES_KEPT ((int64_t)(16 * MIB))

struct period retention_removed(struct database *db, enum resolution resolution) {
    struct statement *row = database_query(
        db, "SELECT removed_from_us, removed_to_us FROM grains WHERE grain = ?1 LIMIT 1",
        SQL_VALUES(SQL_INT(resolution)));
    struct period removed = {0};
    if (statement_step(row))
        removed = (struct period){MAX(statement_int(row, 0), 0), MAX(statement_int(row, 1), 0)};
    statement_free(row);
    return removed;
}

static int64_t oldest_us(struct database *db, enum resolution resolution) {
    return resolution == RESOLUTION_TRACE ? traces_oldest_us(db)
                                          : rollups_oldest_us(db, resolution);
}

void retention_note_removed(struct database *db, enum resolution resolution, struct period gone) {
    struct period known = retention_removed(db, resolution);
    summaries_remove(db, resolution, gone.to_us);
    database_run(db,
                 "UPDATE grains SET removed_from_us = %" PRId64 ", removed_to_us = %" PRId64
                 " WHERE grain = %d",
                 known.to_us ? MIN(known.from_us, gone.from_us) : gone.from_us,
                 MAX(known.to_us, gone.to_us), resolution);
}

static bool remove_oldest(struct database *db, enum resolution resolution, int64_t before_us,
                          int64_t most) {
    database_begin(db);
    int64_t from_us = oldest_us(db, resolution); /* again, as another node may have been first */
    if (from_us != NONE && from_us < before_us)
        retention_note_removed(db, resolution,
                               resolution == RESOLUTION_TRACE
                                   ? traces_remove_oldest(db, before_us, most)
                                   : rollups_remove_oldest(db, resolution, before_us, most));
    return database_commit(db);
}

/* What starts before this time has expired. */
static int64_t expiry_us(const struct database *db, const struct retention *retention,
                         enum resolution resolution, int64_t now_us) {
    int64_t kept_ms = resolution == RESOLUTION_TRACE ? retention->traces_ms : retention->rollups_ms;
    int64_t kept_us = kept_ms == NONE ? END_OF_TIME_US : kept_ms * 1000;
    if (resolution == RESOLUTION_MINUTE)
        kept_us = MIN(kept_us, MINUTES_KEPT_US);
    /* Dropping a day's table is much cheaper than deleting its rows. */
    bool has_days = resolution == RESOLUTION_TRACE || database_is_shared(db);
    int64_t unit_us = has_days && kept_us >= US_PER_DAY ? US_PER_DAY : resolution_us(resolution);
    return MAX(now_us - kept_us, 0) / unit_us * unit_us;
}

/* Traces go first, but rollups may not crowd them out. */
static enum resolution resolution_to_trim(struct database *db, int64_t max_bytes) {
    int64_t minutes = rollups_bytes(db, RESOLUTION_MINUTE),
            hours = rollups_bytes(db, RESOLUTION_HOUR);
    if (minutes + hours <= max_bytes / 4 && oldest_us(db, RESOLUTION_TRACE) != NONE)
        return RESOLUTION_TRACE;
    return minutes > hours / 4 ? RESOLUTION_MINUTE : RESOLUTION_HOUR;
}

static bool trim(struct database *db, int64_t max_bytes, int64_t excess_bytes) {
    int64_t traces_from_us = oldest_us(db, RESOLUTION_TRACE);
    if (notes_trim(db, traces_from_us == NONE ? END_OF_TIME_US : traces_from_us))
        return true;
    enum resolution resolution = resolution_to_trim(db, max_bytes);
    int64_t from_us = oldest_us(db, resolution);
    if (from_us == NONE)
        return false;
    if (resolution != RESOLUTION_TRACE)
        return remove_oldest(db, resolution, END_OF_TIME_US,
                             MIN(excess_bytes / TYPICAL_ROLLUP_BYTES + 1, ROLLUPS_PER_STEP));
    /* Short of the day's end, since a whole day might be far more than has to go. */
    int64_t before_us = MAX((from_us / US_PER_DAY + 1) * US_PER_DAY - 1, from_us + 1);
    return remove_oldest(db, resolution, before_us,
                         MIN(excess_bytes / TYPICAL_TRACE_BYTES + 1, TRACES_PER_STEP));
}

/* Gives free pages back to the file system. */
static bool shrink(struct database *db, int64_t pages) {
    database_begin(db);
    database_run(db, "PRAGMA incremental_vacuum(%d)", PAGES_PER_STEP);
    if (!database_commit(db))
        return false;
    /* The file itself is cut only once the log has been copied into it. */
    sqlite_checkpoint(db);
    return database_number(db, "PRAGMA page_count") < pages && !db->failed;
}

/* Deleting rows would not make a partition smaller, so whole days go, but never the newest. */
static bool fit_partitions(struct database *db, int64_t max_bytes) {
    int64_t day = days_oldest(db, RESOLUTION_TRACE);
    return days_exceed(db, max_bytes) &&
           remove_oldest(db, RESOLUTION_TRACE, (day + 1) * US_PER_DAY, TRACES_PER_STEP);
}

static bool fit_size(struct database *db, int64_t max_bytes) {
    if (database_is_shared(db))
        return fit_partitions(db, max_bytes);
    int64_t page_bytes = database_number(db, "PRAGMA page_size");
    int64_t pages = database_number(db, "PRAGMA page_count");
    int64_t spare = database_number(db, "PRAGMA freelist_count") * page_bytes;
    int64_t used = pages * page_bytes - spare;
    if (db->failed)
        return false;
    /* Leaves room for the next commits, so that the file need not grow and shrink with each. */
    int64_t target = max_bytes - max_bytes / 32;
    if (used > target && trim(db, max_bytes, used - target))
        return true;
    bool too_large = used + spare > max_bytes || spare > MAX(used, SPARE_BYTES_KEPT);
    return !db->failed && spare > 0 && too_large && shrink(db, pages);
}

/* In PostgreSQL only the partitions count. */
static bool has_room(struct database *db, int64_t max_bytes) {
    return database_is_shared(db) ||
           database_number(db, "SELECT (page_count - freelist_count) * page_size FROM"
                               " pragma_page_count, pragma_freelist_count, pragma_page_size") <
               max_bytes - max_bytes / 8;
}

bool retention_step(struct database *db, const struct retention *retention, int64_t now_us) {
    database_recover(db);
    for (enum resolution resolution = 0; resolution < RESOLUTION_COUNT; resolution++) {
        int64_t from_us = oldest_us(db, resolution),
                before_us = expiry_us(db, retention, resolution, now_us);
        if (from_us == NONE || from_us >= before_us)
            continue;
        if (resolution == RESOLUTION_TRACE) /* an hour is summed by tenant before its traces go */
            return summaries_step_before(db, before_us, now_us) ||
                   remove_oldest(db, resolution, before_us, TRACES_PER_STEP);
        return remove_oldest(db, resolution, before_us, ROLLUPS_PER_STEP);
    }
    int64_t max_bytes = retention->max_bytes == NONE ? INT64_MAX : retention->max_bytes;
    return notes_tidy(db, retention, now_us) || fit_size(db, max_bytes) ||
           summaries_step(db, now_us, has_room(db, max_bytes));
}

bool retention_work(struct database *db, const struct retention *retention) {
    for (int64_t start = clock_now();
         retention_step(db, retention, clock_unix_us() - clock_doubt_us());)
        if (clock_now() - start > WORK_AT_MOST_NS)
            return true;
    return false;
}
