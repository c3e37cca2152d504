#include "store/rollups.h"

#include <inttypes.h>

#include "trace/request_id.h"

enum { ROLLED_FIELDS = 4 };
#define LABELS_BYTES_MAX (16 * KIB)
#define TALLY_BYTES_MAX MIB
#define ROW_BYTES "2 * length(labels) + length(tally)" /* the index holds the labels again */

/* What some traces of one minute add. */
struct additions {
    struct groups named;
    struct tally others[CALL_STATUS_COUNT];
};

/* One call of rollups_add. */
struct writing {
    struct database *db;
    const struct field *fields[ROLLED_FIELDS];
    struct statement *find, *insert, *update;
    struct buf labels, encoded;
    int64_t grown[GRAIN_COUNT]; /* bytes */
};

/* A row of the table. */
struct place {
    enum grain grain;
    int64_t start_us;
    bool overflow;
    struct span labels;
};

static struct span labels_of(struct writing *w, const struct trace *trace) {
    buf_clear(&w->labels);
    record_encode_fields(trace, w->fields, ROLLED_FIELDS, &w->labels);
    if (w->labels.failed)
        database_fail(w->db, DATABASE_NO_MEMORY);
    return buf_span(&w->labels);
}

static void tally_item(struct writing *w, struct additions *added, const struct batch_item *item) {
    struct record record;
    INVARIANT(record_decode(&record, item->id, item->record));
    INVARIANT(record.trace.status < CALL_STATUS_COUNT);
    struct group *group = groups_get(&added->named, labels_of(w, &record.trace));
    struct tally *tally = group ? &group->tally : &added->others[record.trace.status];
    INVARIANT(tally_add_record(tally, &record));
}

#define PLACE_VALUES(place)                                                                        \
    SQL_INT((place)->grain), SQL_INT((place)->start_us), SQL_INT((place)->overflow),               \
        SQL_BLOB((place)->labels)

static void put_row(struct writing *w, struct statement *statement, const struct place *place,
                    const struct tally *tally) {
    buf_clear(&w->encoded);
    tally_encode(tally, &w->encoded);
    if (w->encoded.failed)
        database_fail(w->db, DATABASE_NO_MEMORY);
    statement_change(statement, SQL_VALUES(PLACE_VALUES(place), SQL_BLOB(buf_span(&w->encoded))));
    w->grown[place->grain] += (int64_t)w->encoded.len;
}

static void insert_row(struct writing *w, const struct place *place, const struct tally *tally) {
    put_row(w, w->insert, place, tally);
    w->grown[place->grain] += 2 * (int64_t)place->labels.len;
}

/* False if there is no such row yet. */
static bool add_to_row(struct writing *w, const struct place *place, const struct tally *tally) {
    statement_bind(w->find, SQL_VALUES(PLACE_VALUES(place)));
    if (!statement_step(w->find))
        return false;
    struct tally sum = {0};
    struct span stored = statement_bytes(w->find, 0);
    if (!tally_merge_encoded(&sum, stored))
        database_fail(w->db, DATABASE_BAD_ROW);
    w->grown[place->grain] -= (int64_t)stored.len;
    statement_bind(w->find, NULL, 0);
    tally_merge(&sum, tally);
    put_row(w, w->update, place, &sum);
    tally_free(&sum);
    return true;
}

static enum call_status status_in(struct span labels) {
    struct record record;
    INVARIANT(record_decode(&record, 0, labels));
    return record.trace.status;
}

static void write_others(struct writing *w, struct place place, const struct tally *others) {
    struct trace other = {.workflow = SPAN(GROUP_OTHER)};
    other.model = other.tier = other.workflow;
    place.overflow = true;
    for (other.status = 0; other.status < CALL_STATUS_COUNT; other.status++) {
        if (others[other.status].sums[SUM_CALLS] == 0)
            continue;
        place.labels = labels_of(w, &other);
        if (!add_to_row(w, &place, &others[other.status]))
            insert_row(w, &place, &others[other.status]);
    }
}

static int64_t count_rows(struct database *db, const struct place *place) {
    return database_number(db,
                           "SELECT count(*) FROM rollups WHERE grain = %d AND start_us = %" PRId64
                           " AND NOT overflow",
                           place->grain, place->start_us);
}

static void write_grain(struct writing *w, enum grain grain, int64_t time_us,
                        const struct additions *added) {
    struct place place = {.grain = grain, .start_us = time_us - time_us % grain_us(grain)};
    struct tally others[CALL_STATUS_COUNT] = {0};
    int64_t rows = NONE;
    for (size_t i = 0; i < added->named.count && !w->db->failed; i++) {
        const struct group *group = added->named.all[i];
        place.labels = group->key;
        if (add_to_row(w, &place, &group->tally))
            continue;
        rows = rows == NONE ? count_rows(w->db, &place) : rows + 1;
        if (rows < ROLLUP_KEYS_MAX)
            insert_row(w, &place, &group->tally);
        else
            tally_merge(&others[status_in(group->key)], &group->tally);
    }
    for (size_t status = 0; status < CALL_STATUS_COUNT; status++)
        tally_merge(&others[status], &added->others[status]);
    write_others(w, place, others);
    for (size_t status = 0; status < CALL_STATUS_COUNT; status++)
        tally_free(&others[status]);
}

static void add_minute(struct writing *w, const struct batch_item *items, size_t count) {
    struct additions added = {.named = groups_with_limit(ROLLUP_KEYS_MAX)};
    for (size_t i = 0; i < count && !w->db->failed; i++)
        tally_item(w, &added, &items[i]);
    for (enum grain grain = GRAIN_MINUTE; grain < GRAIN_COUNT && !w->db->failed; grain++)
        write_grain(w, grain, request_id_unix_us(items[0].id), &added);
    groups_free(&added.named);
    for (size_t status = 0; status < CALL_STATUS_COUNT; status++)
        tally_free(&added.others[status]);
}

static struct writing start_writing(struct database *db) {
    static const char place[] = "grain = ?1 AND start_us = ?2 AND overflow = ?3 AND labels = ?4";
    struct writing w = {
        .db = db,
        .find = database_prepare(db, "SELECT tally FROM rollups WHERE %s", place),
        .insert = database_prepare(db, "INSERT INTO rollups VALUES (?1, ?2, ?3, ?4, ?5)"),
        .update = database_prepare(db, "UPDATE rollups SET tally = ?5 WHERE %s", place),
        .labels = buf_with_limit(LABELS_BYTES_MAX),
        .encoded = buf_with_limit(TALLY_BYTES_MAX),
    };
    size_t count = 0;
    for (size_t i = 0; i < trace_field_count && count < ROLLED_FIELDS; i++) {
        if (trace_fields[i].use == FIELD_ROLLED)
            w.fields[count++] = &trace_fields[i];
    }
    return w;
}

void rollups_add(struct database *db, const struct batch_item *items, size_t count) {
    struct writing w = start_writing(db);
    while (count && !db->failed) {
        size_t same = traces_in_same(US_PER_MINUTE, items, count);
        add_minute(&w, items, same);
        items += same;
        count -= same;
    }
    for (enum grain grain = GRAIN_MINUTE; grain < GRAIN_COUNT; grain++)
        database_run(db, "UPDATE grains SET bytes = bytes + %" PRId64 " WHERE grain = %d",
                     w.grown[grain], grain);
    statement_free(w.find);
    statement_free(w.insert);
    statement_free(w.update);
    buf_free(&w.labels);
    buf_free(&w.encoded);
}

#define IN_PERIOD "grain = %d AND start_us >= %" PRId64 " AND start_us < %" PRId64

void rollups_scan(struct database *db, enum grain grain, struct period period,
                  rollup_visitor *visit, void *context) {
    struct statement *rows = database_prepare(
        db, "SELECT start_us, overflow, labels, tally FROM rollups WHERE " IN_PERIOD, grain,
        period.from_us, period.to_us);
    struct record labels;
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

int64_t rollups_first_overflow_us(struct database *db, enum grain grain, struct period period) {
    return database_number(db,
                           "SELECT start_us FROM rollups WHERE " IN_PERIOD
                           " AND overflow ORDER BY start_us LIMIT 1",
                           grain, period.from_us, period.to_us);
}

int64_t rollups_oldest_us(struct database *db, enum grain grain) {
    return database_number(db, "SELECT min(start_us) FROM rollups WHERE grain = %d", grain);
}

int64_t rollups_bytes(struct database *db, enum grain grain) {
    return database_number(db, "SELECT bytes FROM grains WHERE grain = %d", grain);
}

struct period rollups_remove_oldest(struct database *db, enum grain grain, int64_t before_us,
                                    int64_t most) {
    struct period gone = {.from_us = rollups_oldest_us(db, grain)};
    gone.to_us =
        grain_us(grain) +
        database_number(db,
                        "SELECT max(start_us) FROM (SELECT start_us FROM rollups WHERE " IN_PERIOD
                        " ORDER BY start_us LIMIT %" PRId64 ")",
                        grain, gone.from_us, before_us, most);
    database_run(db,
                 "UPDATE grains SET bytes = bytes - (SELECT total(" ROW_BYTES
                 ") FROM rollups WHERE " IN_PERIOD ") WHERE grain = %d",
                 grain, gone.from_us, gone.to_us, grain);
    database_run(db, "DELETE FROM rollups WHERE " IN_PERIOD, grain, gone.from_us, gone.to_us);
    return gone;
}
