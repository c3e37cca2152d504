#include "services/quota/ledger_import.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "core/trace/request_id.h"
#include "core/trace/wire.h"
#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/map.h"
#include "lib/db/directory.h"
#include "services/store/retention.h"
#include "services/store/spool.h"
#include "services/store/table_copy.h"
#include "services/store/traces.h"

#define WRITE_AT_BYTES (4 * MIB)
#define SUMS_BYTES_MAX (64 * MIB)
/* The source of the traces that nodes sent to PostgreSQL themselves. */
enum { SOURCE_OF_NODES = -1 };

static const struct layout spend_layout = {
    .file = "spend.db", .application_id = 0x70616373 /* "pacs" */, .latest = 1};

/* Writing a row costs far more than reading a trace, so each is summed here first. */
struct sum {
    struct map_node node;
    struct sum *next;
    struct ledger_entry entry;
};

struct import {
    struct database *db;
    struct ledger_writer writer;
    struct map by_key;
    struct sum *sums;
    struct arena memory; /* of the sums */
    struct buf key;
};

static int64_t source_of(int64_t origin) {
    return SOURCE_OF_NODES - 1 - origin;
}

/* Frees all that the import holds. */
static void write_sums(struct import *import) {
    struct ledger_batch batch = {0};
    for (const struct sum *sum = import->sums; sum && !import->db->failed; sum = sum->next) {
        if (!ledger_batch_add(&batch, &sum->entry))
            database_fail(import->db, DATABASE_NO_MEMORY);
        if (!sum->next || ledger_batch_size(&batch) > WRITE_AT_BYTES) {
            ledger_write(import->db, &import->writer, &batch);
            ledger_batch_clear(&batch);
        }
    }
    ledger_batch_free(&batch);
    map_free(&import->by_key);
    arena_free(&import->memory);
    buf_free(&import->key);
    import->sums = NULL;
}

/* NULL without memory. */
static struct sum *sum_for(struct import *import, const struct ledger_entry *entry) {
    if (!import->sums) {
        import->memory.limit = 2 * SUMS_BYTES_MAX;
        import->key.limit = MIB;
    }
    buf_clear(&import->key);
    buf_add(&import->key, MAP_KEY(entry->day));
    for (size_t label = 0; label < LEDGER_LABELS; label++)
        wire_add_bytes(&import->key, label, entry->labels[label]);
    if (import->key.failed)
        return NULL;
    struct sum *sum = MAP_FIND(&import->by_key, buf_span(&import->key), struct sum, node);
    if (sum || !(sum = arena_alloc(&import->memory, sizeof *sum)))
        return sum;
    *sum = (struct sum){.next = import->sums, .entry.day = entry->day};
    for (size_t label = 0; label < LEDGER_LABELS; label++)
        sum->entry.labels[label] = arena_copy(&import->memory, entry->labels[label]);
    struct span key = arena_copy(&import->memory, buf_span(&import->key));
    if (import->memory.failed)
        return NULL;
    map_add(&import->by_key, &sum->node, key);
    return import->sums = sum;
}

static void add_entry(struct import *import, const struct ledger_entry *entry) {
    struct sum *sum = sum_for(import, entry);
    if (!sum)
        database_fail(import->db, DATABASE_NO_MEMORY);
    for (size_t i = 0; sum && i < LEDGER_FIGURES; i++)
        sum->entry.figures[i] =
            MIN(sum->entry.figures[i] + MIN(entry->figures[i], INT64_MAX / 4), INT64_MAX / 4);
}

/* The attempt whose tokens the trace has. */
static const struct trace_attempt *answer_of(const struct trace *trace) {
    const struct trace_attempt *last = trace->attempts + trace->attempt_count - 1;
    for (size_t i = 0; i < trace_answer_attempts(trace); i++)
        if (span_is((last - i)->outcome, "ok"))
            return last - i;
    return last;
}

static bool add_trace(void *context, const struct record *record) {
    struct import *import = context;
    const struct trace *t = &record->trace;
    for (size_t i = 0; i < t->attempt_count; i++) {
        const struct trace_attempt *attempt = &t->attempts[i];
        struct ledger_entry entry = {
            (request_id_unix_us(t->id) + MAX(t->total_us, 0)) / US_PER_DAY,
            {t->tenant, t->user, t->key, t->workflow, attempt->model},
            .figures = {[USED_CALLS] = attempt == answer_of(t), [USED_ATTEMPTS] = 1}};
        int64_t *figures = entry.figures;
        bool has_tokens = figures[USED_CALLS] && trace_answer_attempts(t);
        bool was_billed = attempt->cost_usd > 0 || attempt->http_status == 200;
        figures[USED_NANOS] =
            attempt->cost_usd > 0 ? llround(fmin(attempt->cost_usd, 1e4) * 1e9) : 0;
        figures[UNPRICED_ATTEMPTS] = was_billed && isnan(attempt->cost_usd);
        if (has_tokens) {
            figures[USED_INPUT] = MAX(t->usage.input, 0);
            figures[USED_CACHED] = MAX(t->usage.cached, 0);
            figures[USED_OUTPUT] = MAX(t->usage.output, 0);
        }
        if (has_tokens ? t->usage.estimated : was_billed)
            ledger_entry_mark_estimated(&entry);
        add_entry(import, &entry);
    }
    if (import->memory.used > SUMS_BYTES_MAX)
        write_sums(import);
    return !import->db->failed;
}

static void mark_removed_days(struct database *db, int64_t source, struct database *traces,
                              int64_t before_us) {
    struct period removed = retention_removed(traces, RESOLUTION_TRACE);
    if (removed.to_us)
        ledger_mark_incomplete(db, source, removed.from_us / US_PER_DAY,
                               (MIN(removed.to_us, before_us) - 1) / US_PER_DAY);
}

static void add_source(struct database *db, int64_t source, int64_t version, int64_t at_us,
                       int64_t node_until_us) {
    database_change(
        db, "INSERT INTO ledger_sources VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
        SQL_VALUES(SQL_INT(source), SQL_INT(version), SQL_INT(at_us), SQL_INT(node_until_us)));
}

/* Users come first, as their rows count for their tenant too. Rounding may be out by a billionth of
 * a dollar for each attempt. */
void ledger_reconcile_imports(struct database *db) {
    static const char *const scopes[][2] = {
        {"user_name <> ''", "AND l.tenant = s.tenant AND l.user_name = s.user_name"},
        {"user_name = '' AND tenant <> ''", "AND l.tenant = s.tenant"},
        {"tenant = ''", ""}};
    database_run(db,
                 "DELETE FROM ledger WHERE source = %1$d;"
                 "DELETE FROM incomplete_days WHERE source = %1$d",
                 SOURCE_UNTRACED);
    for (size_t i = 0; i < COUNT(scopes); i++)
        database_run(
            db,
            "INSERT INTO ledger SELECT s.day, s.tenant, s.user_name, '', '', '', %d, 0,"
            " 0, 0, 0, 0, 0, s.nanos - coalesce(sum(l.nano_usd), 0), 0, 0, 0, 0, 0"
            " FROM (SELECT day, tenant, user_name, sum(nano_usd) AS nanos FROM imported_spend"
            "  WHERE %s GROUP BY day, tenant, user_name) AS s"
            " LEFT JOIN ledger AS l ON l.source <= 0 AND l.day = s.day %s"
            " GROUP BY s.day, s.tenant, s.user_name, s.nanos"
            " HAVING s.nanos > coalesce(sum(l.nano_usd + l.attempts), 0)",
            SOURCE_UNTRACED, scopes[i][0], scopes[i][1]);
    database_run(db,
                 "INSERT INTO incomplete_days SELECT DISTINCT day, source FROM ledger"
                 " WHERE source = %d",
                 SOURCE_UNTRACED);
}

/* Traces are no reason to stop: days whose spend they fail to explain are marked. */
static void import_local_traces(struct import *import, const char *data_dir) {
    struct database traces;
    if (!directory_has(data_dir, DATABASE_FILE))
        return;
    if (database_open(&traces, &(struct location){.data_dir = data_dir}, &traces_layout,
                      DATABASE_WRITE)) {
        int64_t origin = database_number(&traces, "SELECT id FROM origin");
        import->writer.source = origin < 0 ? import->writer.source : source_of(origin);
        mark_removed_days(import->db, import->writer.source, &traces, END_OF_TIME_US);
        int64_t oldest_us = traces_oldest_us(&traces);
        traces_scan(&traces, ALL_TIME, OLDEST_FIRST, add_trace, import);
        write_sums(import);
        if (traces.failed && oldest_us != NONE)
            ledger_mark_incomplete(import->db, import->writer.source, oldest_us / US_PER_DAY,
                                   clock_unix_us() / US_PER_DAY);
    }
    if (traces.failed)
        log_line(LOG_WARNING, "the ledger starts without some traces: %s", traces.error.message);
    database_close(&traces);
}

/* Runs `insert` for each row that `select` finds in a folder's spend.db. */
static bool copy_spend(struct import *import, const char *folder, const char *select,
                       const char *insert, int64_t first_value, struct error *error) {
    struct database old;
    if (!directory_has(folder, spend_layout.file))
        return true;
    (void)!database_open(&old, &(struct location){.data_dir = folder}, &spend_layout,
                         DATABASE_READ);
    struct statement *rows = database_prepare(&old, "%s", select);
    struct statement *add = database_prepare(import->db, "%s", insert);
    while (statement_step(rows))
        statement_change(
            add, SQL_VALUES(SQL_INT(first_value), SQL_TEXT(statement_bytes(rows, 0)),
                            SQL_TEXT(statement_bytes(rows, 1)), SQL_INT(statement_int(rows, 2)),
                            SQL_INT(statement_int(rows, 3)), SQL_INT(statement_int(rows, 4)),
                            SQL_INT(statement_int(rows, 5))));
    statement_free(add);
    statement_free(rows);
    database_close(&old);
    return !old.failed || FAIL(error, "%s", old.error.message);
}

static bool import_spend(struct import *import, const char *data_dir, struct error *error) {
    static const char *const folders[CLUSTER_SPEND_KINDS] = {"totals", "unconfirmed"};
    bool is_well = copy_spend(
        import, data_dir, "SELECT tenant, user, day, 0, 0, nano_usd FROM spend",
        "INSERT INTO imported_spend VALUES (?1, ?4, ?2, ?3, ?7)", import->writer.source, error);
    for (int kind = 0; is_well && kind < CLUSTER_SPEND_KINDS; kind++) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/%s", data_dir, folders[kind]);
        /* There, the row of a month's first day has the whole month's figure. */
        is_well = copy_spend(import, folder,
                             "SELECT tenant, user, today, sum(nano_usd * (day = today)),"
                             " sum(nano_usd * (day = first)), max(monthly) FROM spend,"
                             " (SELECT strftime('%s', 'now') / 86400 AS today,"
                             "  strftime('%s', 'now', 'start of month') / 86400 AS first)"
                             " WHERE day >= first GROUP BY tenant, user",
                             "INSERT INTO cluster_spend VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)", kind,
                             error);
    }
    return is_well;
}

static int64_t spool_changed_us(const char *data_dir) {
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s/" SPOOL_FILE "-wal", data_dir);
    return stat(path, &status) == 0 ? (int64_t)status.st_mtime * 1000000 : 0;
}

/* Such traces may reach PostgreSQL only after its own have been imported. */
static bool has_spooled_traces(const char *data_dir) {
    struct spool spool;
    struct error error;
    bool has = !spool_open(&spool, data_dir, &error) || spool.traces > 0;
    spool_close(&spool);
    return has;
}

static bool import_directory(struct database *db, const char *data_dir, struct error *error) {
    int64_t origin = ledger_new_source();
    if (origin == NONE)
        return FAIL(error, "cannot get random bytes");
    struct import import = {db, .writer = {source_of(origin), 1, .rows_limit = NONE}};
    database_run(db, "PRAGMA cache_size = -65536"); /* each batch writes all over a day's rows */
    database_begin(db);
    import_local_traces(&import, data_dir);
    if (!import_spend(&import, data_dir, error))
        return false;
    int64_t node_until_us = spool_changed_us(data_dir), last_day = node_until_us / US_PER_DAY;
    if (node_until_us && has_spooled_traces(data_dir))
        ledger_mark_incomplete(db, import.writer.source, last_day, last_day);
    add_source(db, import.writer.source, 1, clock_unix_us(), node_until_us);
    ledger_reconcile_imports(db);
    return database_commit(db);
}

bool ledger_import_directory(const char *data_dir, struct error *error) {
    struct database db;
    bool is_well = database_open(&db, &(struct location){.data_dir = data_dir}, &ledger_layout,
                                 DATABASE_WRITE) &&
                   (database_number(&db, "SELECT 1 FROM ledger_sources WHERE id < 0") == 1 ||
                    import_directory(&db, data_dir, error));
    if (db.failed)
        *error = db.error;
    database_close(&db);
    return is_well;
}

static int64_t source_of_record(struct span bytes) {
    int64_t source = SOURCE_OF_NODES;
    for (struct wire_value value; bytes.len && wire_take(&bytes, &value);)
        source = value.tag == TAG_ORIGIN ? source_of((int64_t)value.number) : source;
    return source;
}

static void import_shared_traces(struct database *db, int64_t before_us) {
    struct import import = {db, .writer = {SOURCE_OF_NODES, .rows_limit = NONE}};
    struct statement *rows = database_prepare(
        db, "SELECT id, record FROM traces WHERE id < %" PRId64, request_id_floor(before_us));
    statement_expect_many(rows);
    struct record record;
    for (bool is_known = false; statement_step(rows);) {
        int64_t source = source_of_record(statement_bytes(rows, 1));
        if (source != import.writer.source) {
            write_sums(&import);
            import.writer.source = source;
            is_known = database_number(db, "SELECT 1 FROM ledger_sources WHERE id = %" PRId64,
                                       source) == 1;
        }
        if (!is_known && record_decode(&record, statement_int(rows, 0), statement_bytes(rows, 1)))
            add_trace(&import, &record);
    }
    statement_free(rows);
    write_sums(&import);
    mark_removed_days(db, SOURCE_OF_NODES, db, before_us);
}

void ledger_import_shared(struct database *db) {
    if (database_number(db, "SELECT 1 FROM ledger_sources WHERE id = %d", SOURCE_OF_NODES) == 1)
        return;
    int64_t began_us = database_number(db, "SELECT min(at_us) FROM ledger_sources WHERE id < 0");
    if (database_number(db, "SELECT 1 FROM layouts WHERE name = '%s'", traces_layout.file) == 1)
        import_shared_traces(db, began_us);
    add_source(db, SOURCE_OF_NODES, 1, began_us, 0);
    ledger_reconcile_imports(db);
}
