#include "services/quota/ledger_copy.h"

#include <inttypes.h>

#include "lib/db/backend.h"
#include "lib/db/bulk.h"
#include "services/quota/ledger_import.h"
#include "services/store/schema.h"

struct table {
    const char *select; /* ?1 is the source, and ?2 the version that has been sent */
    const char *insert, *on_conflict;
    const char *types; /* 'i' or 't' for each column */
};

static const struct table tables[] = {
    {"SELECT * FROM ledger WHERE source = ?1 AND version > ?2", "INSERT INTO ledger",
     "ON CONFLICT (" LEDGER_KEY_COLUMNS ") DO UPDATE SET (version, " LEDGER_FIGURE_COLUMNS
     ") = (SELECT version, " LEDGER_FIGURE_COLUMNS " FROM (SELECT excluded.*) AS sent)",
     "itttttiiiiiiiiiiiii"},
    {"SELECT * FROM imported_spend WHERE source = ?1 AND ?2 < 1", "INSERT INTO imported_spend",
     "ON CONFLICT DO NOTHING", "iitti"},
    {"SELECT * FROM incomplete_days WHERE source = ?1 AND ?2 >= 0", "INSERT INTO incomplete_days",
     "ON CONFLICT DO NOTHING", "ii"},
    {"SELECT * FROM ledger_sources WHERE id = ?1 AND version > ?2", "INSERT INTO ledger_sources",
     "ON CONFLICT (id) DO UPDATE SET version = excluded.version, at_us = excluded.at_us", "iiii"},
};

static int64_t copy_table(struct database *from, struct database *to, const struct table *table,
                          int64_t source, int64_t sent) {
    struct bulk bulk;
    bulk_start(&bulk, to, table->insert, table->on_conflict);
    struct statement *rows =
        database_query(from, table->select, SQL_VALUES(SQL_INT(source), SQL_INT(sent)));
    while (!to->failed && statement_step(rows)) {
        struct value values[32];
        int count = 0;
        for (; table->types[count]; count++)
            values[count] = statement_value(
                rows, count, table->types[count] == 'i' ? VALUE_INTEGER : VALUE_TEXT);
        bulk_add(&bulk, values, (size_t)count);
    }
    statement_free(rows);
    return bulk_flush(&bulk);
}

/* So that a node which joins a cluster tells of no crossing again. */
static const struct table crossings = {"SELECT * FROM spend_crossings WHERE ?1 = ?2",
                                       "INSERT INTO spend_crossings", "ON CONFLICT DO NOTHING",
                                       "ti"};

/* A node that went on with 0.1.0 after the first had a ledger sent traces that nothing imports. */
static void mark_late_upgrade(struct database *to, int64_t source) {
    int64_t began_us = database_number(to, "SELECT min(at_us) FROM ledger_sources WHERE id < 0");
    int64_t until_us =
        database_number(to, "SELECT node_until_us FROM ledger_sources WHERE id = %" PRId64, source);
    if (until_us > began_us)
        ledger_mark_incomplete(to, source, began_us / US_PER_DAY, until_us / US_PER_DAY);
}

static int64_t copy_source(struct database *from, struct database *to, int64_t source,
                           int64_t sent) {
    if (source < 0) /* it has all that was imported from copies of its traces, and maybe more */
        database_run(to, "DELETE FROM ledger WHERE source = %" PRId64, source);
    int64_t rows = copy_table(from, to, tables, source, sent);
    for (size_t i = 1; i < COUNT(tables); i++)
        copy_table(from, to, &tables[i], source, sent);
    if (source < 0) {
        mark_late_upgrade(to, source);
        ledger_reconcile_imports(to);
    }
    return rows;
}

int64_t ledger_copy(struct database *from, struct database *to, int64_t only) {
    int64_t rows = 0;
    database_recover(from);
    database_run(from, "CREATE INDEX IF NOT EXISTS ledger_by_version ON ledger (source, version)");
    database_begin(to); /* first, so that no other copy can have read a later state */
    struct statement *sources =
        database_query(from, "SELECT id, version FROM ledger_sources WHERE ?1 IN (id, 0)",
                       SQL_VALUES(SQL_INT(only)));
    /* While that is open, every read of `from` sees one moment. */
    while (!to->failed && statement_step(sources)) {
        int64_t source = statement_int(sources, 0);
        int64_t sent =
            database_number(to, "SELECT version FROM ledger_sources WHERE id = %" PRId64, source);
        if (sent < statement_int(sources, 1))
            rows += copy_source(from, to, source, MAX(sent, 0));
    }
    statement_free(sources);
    if (!only)
        copy_table(from, to, &crossings, 0, 0);
    if (from->failed)
        database_record_failure(to, false, "%s", from->error.message);
    if (!only)
        ledger_import_shared(to);
    return database_commit(to) ? rows : 0;
}
