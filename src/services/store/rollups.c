#include "services/store/rollups.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/trace/request_id.h"
#include "lib/db/bulk.h"
#include "lib/db/postgres.h"
#include "services/store/days.h"
#include "services/store/summaries.h"

enum { ROLLED_FIELDS = 4, LABELS_PER_QUERY = 64, UNITS_HELD_AT_ONCE = 15 };
#define LABELS_BYTES_MAX (16 * KIB)
#define AGGREGATE_BYTES_MAX MIB
#define ROW_BYTES "2 * length(labels) + length(tally)" /* the index holds the labels again */

/* What is added to one minute: under its own labels, and under GROUP_OTHER by status. */
struct additions {
    struct groups named, others;
};

struct writing {
    struct database *db;
    const struct field *fields[ROLLED_FIELDS];
    struct buf labels, encoded;
    int64_t grown[RESOLUTION_COUNT]; /* bytes */
    int64_t ready_day;               /* whose tables are known to exist, or NONE */
};

/* The rows of one minute or hour that have names, or else those that have not. */
struct place {
    enum resolution resolution;
    int64_t start_us;
    bool overflow;
    struct table_name table;
};
#define PLACE_VALUES(place)                                                                        \
    SQL_INT((place)->resolution), SQL_INT((place)->start_us), SQL_INT((place)->overflow)

static struct span labels_of(struct writing *w, const struct trace *trace) {
    buf_clear(&w->labels);
    record_encode_fields(trace, w->fields, ROLLED_FIELDS, &w->labels);
    if (w->labels.failed)
        database_fail(w->db, DATABASE_NO_MEMORY);
    return buf_span(&w->labels);
}

/* NULL after a failure. */
static struct aggregate *aggregate_under(struct writing *w, struct groups *groups,
                                         struct span labels) {
    struct group *group = groups_get(groups, labels);
    if (!group)
        database_fail(w->db, DATABASE_NO_MEMORY);
    return group ? &group->aggregate : NULL;
}

static struct aggregate *other_aggregate(struct writing *w, struct groups *others,
                                         enum call_status status) {
    INVARIANT(status < CALL_STATUS_COUNT);
    struct trace other = {.workflow = SPAN(GROUP_OTHER), .status = status};
    other.model = other.tier = other.workflow;
    return aggregate_under(w, others, labels_of(w, &other));
}

/* NULL after a failure. */
static struct aggregate *aggregate_for(struct writing *w, struct additions *added,
                                       const struct trace *labels) {
    struct group *group = groups_get(&added->named, labels_of(w, labels));
    return group ? &group->aggregate : other_aggregate(w, &added->others, labels->status);
}

static void merge_into(struct aggregate *into, const struct aggregate *from) {
    if (into)
        aggregate_merge(into, from);
}

static void load_some(struct writing *w, const struct place *place, struct group *const *wanted,
                      size_t count, struct groups *sums) {
    struct value values[3 + LABELS_PER_QUERY] = {PLACE_VALUES(place)};
    char marks[LABELS_PER_QUERY * sizeof ",?"], *end = marks;
    for (size_t i = 0; i < count; i++) {
        values[3 + i] = SQL_BLOB(wanted[i]->key);
        end = stpcpy(end, i ? ",?" : "?");
    }
    struct statement *rows = database_prepare(w->db,
                                              "SELECT labels, tally FROM %s WHERE grain = ? AND"
                                              " start_us = ? AND overflow = ? AND labels IN (%s)",
                                              place->table.text, marks);
    for (statement_bind(rows, values, 3 + count); statement_step(rows);) {
        struct span labels = statement_bytes(rows, 0), stored = statement_bytes(rows, 1);
        struct aggregate *sum = aggregate_under(w, sums, labels);
        if (sum && !aggregate_merge_encoded(sum, stored))
            database_fail(w->db, DATABASE_BAD_ROW);
        w->grown[place->resolution] -= (int64_t)(2 * labels.len + stored.len);
    }
    statement_free(rows);
}

static void save(struct writing *w, const struct place *place, const struct groups *sums) {
    char insert[64];
    snprintf(insert, sizeof insert, "INSERT INTO %s", place->table.text);
    struct bulk bulk;
    bulk_start(
        &bulk, w->db, insert,
        "ON CONFLICT (grain, start_us, overflow, labels) DO UPDATE SET tally = excluded.tally");
    for (size_t i = 0; i < sums->count; i++) {
        struct span labels = sums->all[i]->key;
        buf_clear(&w->encoded);
        aggregate_encode(&sums->all[i]->aggregate, &w->encoded);
        if (w->encoded.failed)
            database_fail(w->db, DATABASE_NO_MEMORY);
        bulk_add(&bulk, SQL_VALUES(PLACE_VALUES(place), SQL_BLOB(labels),
                                   SQL_BLOB(buf_span(&w->encoded))));
        w->grown[place->resolution] += (int64_t)(2 * labels.len + w->encoded.len);
    }
    bulk_flush(&bulk);
}

static enum call_status status_in(struct span labels) {
    struct record record;
    INVARIANT(record_decode(&record, 0, labels));
    return record.trace.status;
}

static size_t room_in(struct database *db, const struct place *place) {
    int64_t rows = database_number(
        db, "SELECT count(*) FROM %s WHERE grain = %d AND start_us = %" PRId64 " AND overflow = 0",
        place->table.text, place->resolution, place->start_us);
    return (size_t)MAX(ROLLUP_KEYS_MAX - rows, 0);
}

/* Takes a few statements however many rows there are. What finds no room goes to `others`. */
static void write_place(struct writing *w, const struct place *place, const struct groups *added,
                        struct groups *others) {
    struct groups sums = groups_with_limit(ROLLUP_KEYS_MAX);
    for (size_t done = 0; done < added->count; done += LABELS_PER_QUERY)
        load_some(w, place, added->all + done, MIN(added->count - done, LABELS_PER_QUERY), &sums);
    if (!place->overflow && sums.count < added->count)
        sums.limit = MIN(sums.count + room_in(w->db, place), ROLLUP_KEYS_MAX);
    for (size_t i = 0; i < added->count; i++) {
        const struct group *group = added->all[i];
        struct group *sum = sums.limit ? groups_get(&sums, group->key) : NULL;
        if (!sum && sums.count < sums.limit)
            database_fail(w->db, DATABASE_NO_MEMORY);
        else
            merge_into(sum ? &sum->aggregate : other_aggregate(w, others, status_in(group->key)),
                       &group->aggregate);
    }
    save(w, place, &sums);
    groups_free(&sums);
}

static void write_resolution(struct writing *w, enum resolution resolution, int64_t time_us,
                             const struct additions *added) {
    int64_t day = time_us / US_PER_DAY;
    struct place place = {resolution, time_us - time_us % resolution_us(resolution), false,
                          day == w->ready_day ? days_table(w->db, resolution, day)
                                              : days_ensure(w->db, resolution, day)};
    struct groups others = groups_with_limit(CALL_STATUS_COUNT);
    for (size_t i = 0; i < added->others.count; i++)
        merge_into(aggregate_under(w, &others, added->others.all[i]->key),
                   &added->others.all[i]->aggregate);
    write_place(w, &place, &added->named, &others);
    place.overflow = true;
    write_place(w, &place, &others, &others);
    groups_free(&others);
}

static struct additions no_additions(void) {
    return (struct additions){groups_with_limit(ROLLUP_KEYS_MAX),
                              groups_with_limit(CALL_STATUS_COUNT)};
}

/* Frees the additions. */
static void write_minute(struct writing *w, int64_t time_us, struct additions *added) {
    for (enum resolution resolution = RESOLUTION_MINUTE;
         resolution < RESOLUTION_COUNT && !w->db->failed; resolution++)
        write_resolution(w, resolution, time_us, added);
    w->ready_day = time_us / US_PER_DAY;
    groups_free(&added->named);
    groups_free(&added->others);
}

static struct writing start_writing(struct database *db) {
    struct writing w = {.db = db,
                        .ready_day = NONE,
                        .labels = buf_with_limit(LABELS_BYTES_MAX),
                        .encoded = buf_with_limit(AGGREGATE_BYTES_MAX)};
    size_t count = 0;
    for (size_t i = 0; i < trace_field_count && count < ROLLED_FIELDS; i++) {
        if (trace_fields[i].use == FIELD_ROLLED)
            w.fields[count++] = &trace_fields[i];
    }
    return w;
}

static void finish_writing(struct writing *w) {
    for (enum resolution resolution = RESOLUTION_MINUTE; resolution < RESOLUTION_COUNT;
         resolution++)
        if (w->grown[resolution] && !database_is_shared(w->db))
            database_run(w->db, "UPDATE grains SET bytes = bytes + %" PRId64 " WHERE grain = %d",
                         w->grown[resolution], resolution);
    buf_free(&w->labels);
    buf_free(&w->encoded);
}

void rollups_add(struct database *db, const struct batch_item *items, size_t count) {
    for (size_t done = 0, same; done < count; done += same) {
        same = traces_in_same(US_PER_HOUR, items + done, count - done);
        summaries_add(db, request_id_unix_us(items[done].id), items + done, same);
    }
    struct writing w = start_writing(db);
    for (size_t same; count && !db->failed; items += same, count -= same) {
        struct additions added = no_additions();
        same = traces_in_same(US_PER_MINUTE, items, count);
        for (size_t i = 0; i < same; i++) {
            struct record record;
            INVARIANT(record_decode(&record, items[i].id, items[i].record));
            struct aggregate *aggregate = aggregate_for(&w, &added, &record.trace);
            INVARIANT(!aggregate || aggregate_add_record(aggregate, &record));
        }
        write_minute(&w, request_id_unix_us(items[0].id), &added);
    }
    finish_writing(&w);
}

void rollups_merge(struct database *db, int64_t time_us, const struct trace *labels,
                   const struct aggregate *aggregate) {
    struct writing w = start_writing(db);
    struct additions added = no_additions();
    merge_into(aggregate_for(&w, &added, labels), aggregate);
    write_minute(&w, time_us, &added);
    summaries_add(db, time_us, NULL, 0);
    finish_writing(&w);
}

#define IN_PERIOD "grain = %d AND start_us >= %" PRId64 " AND start_us < %" PRId64

void rollups_scan(struct database *db, enum resolution resolution, struct period period,
                  rollup_visitor *visit, void *context) {
    if (period.from_us >= period.to_us)
        return;
    struct statement *rows = database_query(
        db,
        "SELECT start_us, overflow, labels, tally FROM rollups WHERE grain = ?1"
        " AND start_us >= ?2 AND start_us < ?3",
        SQL_VALUES(SQL_INT(resolution), SQL_INT(period.from_us), SQL_INT(period.to_us)));
    struct record labels;
    if (period.to_us - period.from_us <= UNITS_HELD_AT_ONCE * resolution_us(resolution))
        statement_expect_few(rows);
    else
        statement_expect_many(rows);
    while (statement_step(rows)) {
        struct rollup rollup = {statement_int(rows, 0), statement_int(rows, 1) != 0, &labels.trace,
                                statement_bytes(rows, 3)};
        if (record_decode(&labels, 0, statement_bytes(rows, 2)))
            visit(context, &rollup);
        else
            database_fail(db, DATABASE_BAD_ROW);
    }
    statement_free(rows);
}

int64_t rollups_first_overflow_us(struct database *db, enum resolution resolution,
                                  struct period period) {
    struct statement *row = database_query(
        db,
        "SELECT start_us FROM rollups WHERE grain = ?1 AND start_us >= ?2 AND start_us < ?3"
        " AND overflow = 1 ORDER BY start_us LIMIT 1",
        SQL_VALUES(SQL_INT(resolution), SQL_INT(period.from_us), SQL_INT(period.to_us)));
    int64_t start_us = statement_step(row) ? statement_int(row, 0) : NONE;
    statement_free(row);
    return start_us;
}

int64_t rollups_oldest_us(struct database *db, enum resolution resolution) {
    if (!database_is_shared(db))
        return database_number(db, "SELECT min(start_us) FROM rollups WHERE grain = %d",
                               resolution);
    int64_t from_us = days_oldest(db, resolution) * US_PER_DAY, to_us = from_us + US_PER_DAY;
    if (from_us < 0)
        return NONE;
    int64_t start_us = database_number(db, "SELECT min(start_us) FROM rollups WHERE " IN_PERIOD,
                                       resolution, from_us, to_us);
    /* An empty partition stays until all of its day has expired. */
    return start_us == NONE ? to_us - resolution_us(resolution) : start_us;
}

int64_t rollups_bytes(struct database *db, enum resolution resolution) {
    return database_number(db, "SELECT bytes FROM grains WHERE grain = %d", resolution);
}

static struct period remove_from_partition(struct database *db, enum resolution resolution,
                                           struct period gone) {
    int64_t day = gone.from_us / US_PER_DAY;
    struct table_name table = days_table(db, resolution, day);
    int64_t last_us = database_number(db, "SELECT max(start_us) FROM %s WHERE " IN_PERIOD,
                                      table.text, resolution, gone.from_us, gone.to_us);
    if (gone.to_us >= (day + 1) * US_PER_DAY)
        days_drop(db, resolution, day);
    else
        database_run(db, "DELETE FROM %s WHERE " IN_PERIOD, table.text, resolution, gone.from_us,
                     gone.to_us);
    return (struct period){gone.from_us, MAX(last_us, gone.from_us) + resolution_us(resolution)};
}

struct period rollups_remove_oldest(struct database *db, enum resolution resolution,
                                    int64_t before_us, int64_t most) {
    struct period gone = {.from_us = rollups_oldest_us(db, resolution)};
    if (database_is_shared(db))
        return remove_from_partition(db, resolution, (struct period){gone.from_us, before_us});
    gone.to_us =
        resolution_us(resolution) +
        database_number(db,
                        "SELECT max(start_us) FROM (SELECT start_us FROM rollups WHERE " IN_PERIOD
                        " ORDER BY start_us LIMIT %" PRId64 ")",
                        resolution, gone.from_us, before_us, most);
    database_run(db,
                 "UPDATE grains SET bytes = bytes - (SELECT total(" ROW_BYTES
                 ") FROM rollups WHERE " IN_PERIOD ") WHERE grain = %d",
                 resolution, gone.from_us, gone.to_us, resolution);
    database_run(db, "DELETE FROM rollups WHERE " IN_PERIOD, resolution, gone.from_us, gone.to_us);
    return gone;
}
