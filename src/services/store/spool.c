#include "services/store/spool.h"

#include <inttypes.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <zlib.h>

#include "core/trace/request_id.h"
#include "lib/base/varint.h"
#include "services/store/schema.h"

/* Both a segment and a batch end at this weight, so that no node's turn at the database is long.
 * A trace weighs 1. Each note, and each minute's rollups, take statements of their own. */
enum { WEIGHT_ENOUGH = 8192, NOTE_WEIGHT = 64, MINUTE_WEIGHT = 256 };
enum { SPARE_PAGES_KEPT = 1024 };
#define BYTES_ENOUGH (2 * MIB)
#define BYTES_MAX (64 * MIB)

static const char *const migrations[] = {
    /* `items` has a varint id (0 for a note), a varint length and the record, for each. */
    "CREATE TABLE parcels (number INTEGER PRIMARY KEY, sender INTEGER NOT NULL,"
    "  traces INTEGER NOT NULL, weight INTEGER NOT NULL, crc INTEGER NOT NULL,"
    "  items BLOB NOT NULL);"
    "CREATE TABLE node (series INTEGER); INSERT INTO node VALUES (NULL);",
};
static const struct layout layout = {.file = SPOOL_FILE,
                                     .application_id = 0x70616370 /* "pacp" */,
                                     .migrations = migrations,
                                     .latest = COUNT(migrations)};

static struct database *enter(struct spool *spool) {
    pthread_mutex_lock(&spool->lock);
    database_recover(&spool->db);
    return &spool->db;
}

/* False after a failure. */
static bool leave(struct spool *spool, struct error *error) {
    bool failed = spool->db.failed;
    if (failed && error)
        *error = spool->db.error;
    pthread_mutex_unlock(&spool->lock);
    return !failed;
}

bool spool_open(struct spool *spool, const char *data_dir, struct error *error) {
    *spool = (struct spool){.lock = PTHREAD_MUTEX_INITIALIZER};
    uint64_t random;
    if (RAND_bytes((unsigned char *)&random, sizeof random) != 1)
        return FAIL(error, "the system gives no random numbers");
    spool->sender = (int64_t)(random >> 2) + 1;
    struct database *db = &spool->db;
    if (database_open(db, &(struct location){.data_dir = data_dir}, &layout, DATABASE_WRITE)) {
        spool->last_number = database_number(db, "SELECT ifnull(max(number), 0) FROM parcels");
        spool->traces = database_number(db, "SELECT total(traces) FROM parcels");
        spool->bytes = database_number(db, "SELECT total(length(items)) FROM parcels");
    }
    *error = db->error;
    return !db->failed;
}

void spool_close(struct spool *spool) {
    database_close(&spool->db);
}

static int64_t crc_of(struct span bytes) {
    return (int64_t)crc32_z(0, (const unsigned char *)bytes.at, bytes.len);
}

static int64_t minute_of(const struct batch_item *item) {
    return request_id_unix_us(item->id) / US_PER_MINUTE;
}

/* Returns how many bytes they took. */
static int64_t add_segments(struct spool *spool, const struct batch_item *items, size_t count,
                            bool are_notes) {
    struct buf segment = buf_with_limit(BYTES_MAX);
    int64_t bytes = 0, packed = 0, weight = 0;
    for (size_t i = 0; i < count && !spool->db.failed; i++) {
        varint_add(&segment, are_notes ? 0 : (uint64_t)items[i].id);
        varint_add(&segment, items[i].record.len);
        buf_add(&segment, items[i].record);
        bool starts_minute = packed++ == 0 || minute_of(&items[i]) != minute_of(&items[i - 1]);
        weight += are_notes ? NOTE_WEIGHT : starts_minute ? MINUTE_WEIGHT : 1;
        if (weight < WEIGHT_ENOUGH && segment.len < BYTES_ENOUGH && i + 1 < count)
            continue;
        if (segment.failed)
            database_fail(&spool->db, DATABASE_NO_MEMORY);
        database_change(&spool->db, "INSERT INTO parcels VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
                        SQL_VALUES(SQL_INT(++spool->last_number), SQL_INT(spool->sender),
                                   SQL_INT(are_notes ? 0 : packed), SQL_INT(weight),
                                   SQL_INT(crc_of(buf_span(&segment))),
                                   SQL_BLOB(buf_span(&segment))));
        bytes += (int64_t)segment.len;
        segment.len = 0;
        packed = weight = 0;
    }
    buf_free(&segment);
    return bytes;
}

bool spool_add(struct spool *spool, const struct batch *batch, int64_t max_bytes,
               struct error *error) {
    struct database *db = enter(spool);
    if (max_bytes != NONE && spool->bytes >= max_bytes) {
        leave(spool, NULL);
        return FAIL(error, "%s has reached retention.max_bytes", db->name);
    }
    size_t traces = batch->count - batch->note_count;
    database_begin(db);
    /* Traces go first, since a note may speak of one. */
    int64_t bytes = add_segments(spool, batch->items + batch->note_count, traces, false);
    bytes += add_segments(spool, batch->items, batch->note_count, true);
    if (database_commit(db)) {
        spool->bytes += bytes;
        spool->traces += (int64_t)traces;
    }
    return leave(spool, error);
}

int64_t spool_next_sender(struct spool *spool) {
    int64_t sender =
        database_number(enter(spool), "SELECT sender FROM parcels ORDER BY number LIMIT 1");
    leave(spool, NULL);
    return sender;
}

static bool take_item(struct span *bytes, struct batch_item *item) {
    uint64_t id, len;
    if (!varint_take(bytes, &id) || !varint_take(bytes, &len) || len > bytes->len)
        return false;
    *item = (struct batch_item){(int64_t)id, span_head(*bytes, len)};
    *bytes = span_after(*bytes, len);
    return true;
}

static bool list_items(struct spool_batch *batch) {
    size_t count = 0;
    struct batch_item item;
    for (struct span bytes = buf_span(&batch->bytes); take_item(&bytes, &item); count++)
        batch->note_count += item.id == 0;
    batch->trace_count = count - batch->note_count;
    if (batch->bytes.failed || !(batch->notes = calloc(count + 1, sizeof *batch->notes)))
        return false;
    batch->traces = batch->notes + batch->note_count;
    struct batch_item *note = batch->notes, *trace = batch->traces;
    for (struct span bytes = buf_span(&batch->bytes); take_item(&bytes, &item);)
        *(item.id ? trace++ : note++) = item;
    batch_sort(batch->traces, batch->trace_count);
    return true;
}

bool spool_load(struct spool *spool, int64_t sender, int64_t applied, struct spool_batch *batch,
                struct error *error) {
    *batch =
        (struct spool_batch){sender, applied, .bytes = buf_with_limit(BYTES_MAX + BYTES_ENOUGH)};
    struct statement *rows = database_prepare(
        enter(spool),
        "SELECT number, sender, traces, weight, crc, items FROM parcels WHERE number > %" PRId64
        " ORDER BY number",
        applied);
    for (int64_t weight = 0; weight < WEIGHT_ENOUGH && batch->bytes.len < BYTES_ENOUGH &&
                             statement_step(rows) && statement_int(rows, 1) == sender;) {
        struct span items = statement_bytes(rows, 5);
        batch->last_number = statement_int(rows, 0);
        weight += statement_int(rows, 3);
        if (crc_of(items) == statement_int(rows, 4))
            buf_add(&batch->bytes, items);
        else
            batch->unreadable += (size_t)statement_int(rows, 2);
    }
    statement_free(rows);
    return leave(spool, error) && (list_items(batch) || FAIL(error, "out of memory"));
}

#define UP_TO "FROM parcels WHERE number <= %" PRId64 " AND sender = %" PRId64

int64_t spool_remove(struct spool *spool, int64_t sender, int64_t last_number,
                     struct error *error) {
    struct database *db = enter(spool);
    database_begin(db);
    int64_t traces = database_number(db, "SELECT total(traces) " UP_TO, last_number, sender);
    int64_t bytes = database_number(db, "SELECT total(length(items)) " UP_TO, last_number, sender);
    database_run(db, "DELETE " UP_TO, last_number, sender);
    /* What an outage needed goes back to the file system. */
    int64_t spare = database_number(db, "PRAGMA freelist_count") - SPARE_PAGES_KEPT;
    if (spare > 0)
        database_run(db, "PRAGMA incremental_vacuum(%" PRId64 ")", MIN(spare, SPARE_PAGES_KEPT));
    if (database_commit(db)) {
        spool->traces -= traces;
        spool->bytes -= bytes;
    }
    return leave(spool, error) ? traces : NONE;
}

void spool_batch_free(struct spool_batch *batch) {
    free(batch->notes);
    buf_free(&batch->bytes);
    *batch = (struct spool_batch){0};
}

int64_t spool_series(struct spool *spool) {
    int64_t series = database_number(enter(spool), "SELECT series FROM node");
    leave(spool, NULL);
    return series;
}

void spool_keep_series(struct spool *spool, int64_t series) {
    database_run(enter(spool), "UPDATE node SET series = %" PRId64, series);
    leave(spool, NULL);
}
