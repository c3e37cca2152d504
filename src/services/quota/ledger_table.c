#include "services/quota/ledger_table.h"

#include <inttypes.h>
#include <openssl/rand.h>

#include "core/policy/quota/quota.h"
#include "core/trace/wire.h"
#include "lib/base/clock.h"
#include "lib/db/postgres.h"
#include "services/webhook/outbox.h"

#define NUMBER " INTEGER NOT NULL,"
#define NAME " TEXT NOT NULL,"

static const char *const migrations[] = {
    /* A row's `version` is that of its source when it last changed. */
    "CREATE TABLE ledger (day" NUMBER " tenant" NAME " user_name" NAME " key_name" NAME
    " workflow" NAME " model" NAME " source" NUMBER " version" NUMBER " calls" NUMBER
    " attempts" NUMBER " input_tokens" NUMBER " cached_tokens" NUMBER " output_tokens" NUMBER
    " nano_usd" NUMBER " estimated_attempts" NUMBER " estimated_input" NUMBER
    " estimated_output" NUMBER " estimated_nano_usd" NUMBER " unpriced_attempts" NUMBER
    " PRIMARY KEY (day, tenant, user_name, key_name, workflow, model, source)) WITHOUT ROWID;"
    /* `at_us` is its latest write. An import's `node_until_us` is when 0.1.0 last sent traces from
     * its directory to PostgreSQL, or 0. */
    "CREATE TABLE ledger_sources (id INTEGER PRIMARY KEY, version" NUMBER " at_us" NUMBER
    " node_until_us INTEGER NOT NULL);"
    "CREATE TABLE incomplete_days (day" NUMBER " source" NUMBER
    " PRIMARY KEY (day, source)) WITHOUT ROWID;"
    "CREATE TABLE imported_spend (source" NUMBER " day" NUMBER " tenant" NAME " user_name" NAME
    " nano_usd" NUMBER " PRIMARY KEY (source, day, tenant, user_name)) WITHOUT ROWID;"
    /* The last two stay on their node. */
    "CREATE TABLE cluster_spend (kind" NUMBER " tenant" NAME " user_name" NAME " day" NUMBER
    " today" NUMBER " month" NUMBER " monthly" NUMBER
    " PRIMARY KEY (kind, tenant, user_name)) WITHOUT ROWID;"
    "CREATE TABLE open_responses (id INTEGER PRIMARY KEY, record BLOB NOT NULL);",

    /* The crossings of spend alerts that have been told. */
    "CREATE TABLE spend_crossings (id TEXT PRIMARY KEY, day INTEGER NOT NULL);"
    /* Those that webhooks have yet to take. */
    OUTBOX_UNORDERED_TABLE("spend_messages"),
};

const struct layout ledger_layout = {.file = "ledger.db",
                                     .application_id = 0x7061636c /* "pacl" */,
                                     .migrations = migrations,
                                     .latest = COUNT(migrations),
                                     .oldest_readable = 1,
                                     .durable = true};

#define SUM(column) "CAST(coalesce(sum(" column "), 0) AS INTEGER)"
#define TOTALS SUM("CASE WHEN day = ?2 THEN nano_usd END") ", " SUM("nano_usd")

enum { KEY_VALUES = LEDGER_LABELS + 3, ROW_VALUES = KEY_VALUES + LEDGER_FIGURES };

int64_t ledger_new_source(void) {
    uint64_t bits;
    return RAND_bytes((unsigned char *)&bits, sizeof bits) == 1 ? (int64_t)(bits >> 2) + 1 : NONE;
}

void ledger_next_version(struct database *db, struct ledger_writer *writer) {
    database_change(
        db, "INSERT OR REPLACE INTO ledger_sources VALUES (?1, ?2, ?3, 0)",
        SQL_VALUES(SQL_INT(writer->source), SQL_INT(++writer->version), SQL_INT(clock_unix_us())));
}

static bool change_row(struct statement *statement, const struct ledger_writer *writer,
                       const struct ledger_entry *entry) {
    struct value values[ROW_VALUES] = {SQL_INT(entry->day)};
    for (int label = 0; label < LEDGER_LABELS; label++)
        values[1 + label] = SQL_TEXT(entry->labels[label]);
    values[KEY_VALUES - 2] = SQL_INT(writer->source);
    values[KEY_VALUES - 1] = SQL_INT(writer->version);
    for (int figure = 0; figure < LEDGER_FIGURES; figure++)
        values[KEY_VALUES + figure] = SQL_INT(entry->figures[figure]);
    return statement_change(statement, values, ROW_VALUES) > 0;
}

static unsigned labels_to_fold(const struct ledger_writer *writer) {
    if (writer->rows_limit == NONE || writer->rows < writer->rows_limit)
        return 0;
    return writer->rows < 2 * writer->rows_limit ? ~LABEL_BIT(BY_TENANT) : ~0U;
}

void ledger_write(struct database *db, struct ledger_writer *writer, struct ledger_batch *batch) {
    struct statement *update = database_prepare(
        db, "UPDATE ledger SET version = ?8, calls = calls + ?9, attempts = attempts + ?10,"
            " input_tokens = input_tokens + ?11, cached_tokens = cached_tokens + ?12,"
            " output_tokens = output_tokens + ?13, nano_usd = nano_usd + ?14,"
            " estimated_attempts = estimated_attempts + ?15,"
            " estimated_input = estimated_input + ?16, estimated_output = estimated_output + ?17,"
            " estimated_nano_usd = estimated_nano_usd + ?18,"
            " unpriced_attempts = unpriced_attempts + ?19"
            " WHERE (" LEDGER_KEY_COLUMNS ") = (?1, ?2, ?3, ?4, ?5, ?6, ?7)");
    struct statement *insert = database_prepare(
        db, "INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
    struct ledger_entry entry;
    for (size_t at = 0; !db->failed && ledger_batch_next(batch, &at, false, &entry);) {
        if (entry.day != writer->day && entry.day != writer->day - 1) {
            writer->day = entry.day;
            writer->rows = 0;
        }
        if (!change_row(update, writer, &entry) &&
            !(ledger_entry_fold(&entry, labels_to_fold(writer)) &&
              change_row(update, writer, &entry)))
            writer->rows += change_row(insert, writer, &entry);
    }
    statement_free(update);
    statement_free(insert);
    struct wire_value change;
    for (struct span rest = buf_span(&batch->responses); rest.len && wire_take(&rest, &change);)
        if (change.bytes.len)
            database_change(db, "INSERT OR REPLACE INTO open_responses VALUES (?1, ?2)",
                            SQL_VALUES(SQL_INT((int64_t)change.tag), SQL_BLOB(change.bytes)));
        else
            database_run(db, "DELETE FROM open_responses WHERE id = %" PRIu64, change.tag);
}

void ledger_mark_incomplete(struct database *db, int64_t source, int64_t first, int64_t last) {
    for (int64_t day = MAX(first, last - LEDGER_DAYS_KEPT); day <= last; day++)
        database_change(db, "INSERT INTO incomplete_days VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                        SQL_VALUES(SQL_INT(day), SQL_INT(source)));
}

void ledger_remove_expired(struct database *db, int64_t today) {
    int64_t first = today - LEDGER_DAYS_KEPT;
    database_run(db,
                 "INSERT INTO incomplete_days SELECT DISTINCT day, 1 FROM ledger"
                 " WHERE day < %1$" PRId64 " ON CONFLICT DO NOTHING;"
                 "DELETE FROM ledger WHERE day < %1$" PRId64 ";"
                 "DELETE FROM imported_spend WHERE day < %1$" PRId64 ";"
                 "DELETE FROM ledger_sources WHERE id > 0 AND at_us / 86400000000 < %1$" PRId64 ";"
                 "DELETE FROM spend_crossings WHERE day < %2$" PRId64 ";"
                 "DELETE FROM cluster_spend WHERE day < %2$" PRId64,
                 first, today - 31);
}

/* The columns are a tenant, a user, the day, the two amounts and `monthly`. */
static void visit_totals(struct database *db, struct statement *rows, spend_visitor *visit,
                         void *context) {
    statement_expect_many(rows);
    while (statement_step(rows)) {
        struct spend_total total = {statement_bytes(rows, 0), statement_bytes(rows, 1),
                                    statement_int(rows, 2),   statement_int(rows, 3),
                                    statement_int(rows, 4),   statement_int(rows, 5) != 0};
        if (total.today < 0 || total.month < 0 || total.tenant.len > IDENTIFIER_MAX ||
            total.user.len > IDENTIFIER_MAX)
            database_fail(db, DATABASE_BAD_ROW);
        else
            visit(context, &total);
    }
    statement_free(rows);
}

void ledger_read_totals(struct database *db, int64_t first_day, int64_t today, spend_visitor *visit,
                        void *context) {
    static const char *const scopes[][2] = {
        {"'', ''", ""},
        {"tenant, ''", "AND tenant <> '' GROUP BY tenant"},
        {"tenant, user_name", "AND tenant <> '' AND user_name <> '' GROUP BY tenant, user_name"}};
    for (size_t i = 0; i < COUNT(scopes); i++) {
        struct statement *rows =
            database_prepare(db,
                             "SELECT %s, CAST(?2 AS INTEGER), " TOTALS ", 0 FROM ledger"
                             " WHERE day BETWEEN ?1 AND ?2 AND nano_usd > 0 %s ORDER BY 4 DESC",
                             scopes[i][0], scopes[i][1]);
        statement_bind(rows, SQL_VALUES(SQL_INT(first_day), SQL_INT(today)));
        visit_totals(db, rows, visit, context);
    }
}

static void add_to_total(void *context, const struct ledger_entry *sum) {
    struct spend_total *total = context;
    total->today = sum->day == total->day ? sum->figures[USED_NANOS] : total->today;
    total->month = quota_add(total->month, sum->figures[USED_NANOS]);
}

void ledger_read_total(struct database *db, struct spend_total *total) {
    struct ledger_query query = {
        first_day_of_month(total->day), total->day + 1, {BY_DAY}, 1, total->tenant, total->user};
    total->today = total->month = 0;
    ledger_sum(db, &query, add_to_total, total);
}

void ledger_keep_cluster_spend(struct database *db, enum cluster_spend kind,
                               const struct spend_total *totals, size_t count) {
    struct statement *keep =
        database_prepare(db, "INSERT OR REPLACE INTO cluster_spend VALUES (?, ?, ?, ?, ?, ?, ?)");
    for (const struct spend_total *t = totals; t < totals + count; t++)
        statement_change(keep, SQL_VALUES(SQL_INT(kind), SQL_TEXT(t->tenant), SQL_TEXT(t->user),
                                          SQL_INT(t->day), SQL_INT(t->today), SQL_INT(t->month),
                                          SQL_INT(t->monthly)));
    statement_free(keep);
}

void ledger_read_cluster_spend(struct database *db, enum cluster_spend kind, int64_t first_day,
                               spend_visitor *visit, void *context) {
    visit_totals(db,
                 database_query(db,
                                "SELECT tenant, user_name, day, today, month, monthly FROM"
                                " cluster_spend WHERE kind = ?1 AND day >= ?2 AND month > 0"
                                " ORDER BY day DESC",
                                SQL_VALUES(SQL_INT(kind), SQL_INT(first_day))),
                 visit, context);
}

/* For one tenant, naming each day lets the key find its rows. */
static void add_conditions(struct buf *sql, const struct ledger_query *query) {
    buf_printf(sql, "day >= %" PRId64 " AND day < %" PRId64, query->from_day, query->to_day);
    if (query->tenant.len && query->to_day - query->from_day <= LEDGER_DAYS_KEPT) {
        buf_printf(sql, " AND day IN (%" PRId64, query->from_day);
        for (int64_t day = query->from_day + 1; day < query->to_day; day++)
            buf_printf(sql, ",%" PRId64, day);
        buf_add_char(sql, ')');
    }
    buf_printf(sql, " AND %s = ?1 AND %s = ?2", query->tenant.len ? "tenant" : "''",
               query->user.len ? "user_name" : "''");
}

void ledger_sum(struct database *db, const struct ledger_query *query,
                void (*visit)(void *context, const struct ledger_entry *sum), void *context) {
    static const char *const columns[] = {"tenant",   "user_name", "key_name",
                                          "workflow", "model",     "day"};
    struct buf labels = buf_with_limit(KIB), sums = buf_with_limit(4 * KIB), conditions = sums;
    bool is_coarse = !database_is_shared(db);
    for (size_t i = 0; i < query->by_count; i++) {
        buf_printf(&labels, "%s%s", i ? ", " : "", columns[query->by[i]]);
        is_coarse &= query->by[i] == BY_DAY || strcmp(columns[query->by[i]], "tenant") == 0;
    }
    for (struct span rest = SPAN(LEDGER_FIGURE_COLUMNS); rest.len;) {
        struct span column = span_cut(&rest, ',');
        buf_printf(&sums, ", " SUM("%.*s") " AS %.*s", SPAN_ARG(column), SPAN_ARG(column));
    }
    add_conditions(&conditions, query);
    if (labels.failed || sums.failed || conditions.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    /* Summing in the key's order first leaves SQLite far fewer rows to sort. PostgreSQL hashes. */
    struct statement *rows = database_prepare(
        db,
        is_coarse ? "SELECT %1$s%2$s FROM (SELECT day, tenant%2$s FROM ledger WHERE %3$s"
                    " GROUP BY day, tenant) AS days GROUP BY %1$s ORDER BY %1$s"
                  : "SELECT %1$s%2$s FROM ledger WHERE %3$s GROUP BY %1$s ORDER BY %1$s",
        buf_text(&labels), buf_text(&sums), buf_text(&conditions));
    statement_bind(rows, SQL_VALUES(SQL_TEXT(query->tenant), SQL_TEXT(query->user)));
    while (statement_step(rows)) {
        struct ledger_entry sum = {0};
        int column = 0;
        for (; column < (int)query->by_count; column++)
            if (query->by[column] == BY_DAY)
                sum.day = statement_int(rows, column);
            else
                sum.labels[query->by[column]] = statement_bytes(rows, column);
        for (int figure = 0; figure < LEDGER_FIGURES; figure++)
            sum.figures[figure] = statement_int(rows, column + figure);
        visit(context, &sum);
    }
    statement_free(rows);
    buf_free(&labels);
    buf_free(&sums);
    buf_free(&conditions);
}

int64_t ledger_next_incomplete(struct database *db, const struct ledger_query *query, int64_t day) {
    return database_number(
        db, "SELECT min(day) FROM incomplete_days WHERE day >= %" PRId64 " AND day < %" PRId64,
        MAX(day, query->from_day), query->to_day);
}
