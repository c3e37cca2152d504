#include "services/store/configurations.h"

#include <inttypes.h>

#include "core/trace/wire.h"
#include "lib/base/clock.h"
#include "services/store/retention.h"
#include "services/store/store.h"

enum { TAG_TIME = 1, TAG_OUTLINE }; /* stored */
enum { KEPT_MAX = 1000, FIRST_VERSION = 6 /* that has the table */ };

void configurations_add(struct store *store, const char *outline) {
    struct buf note = buf_with_limit(16 * MIB);
    wire_add_number(&note, TAG_TIME, (uint64_t)clock_unix_us());
    wire_add_bytes(&note, TAG_OUTLINE, span_of(outline));
    if (!note.failed)
        store_add_note(store, 0, NOTE_CONFIGURATION, buf_span(&note));
    buf_free(&note);
}

static bool is_in_force(struct database *db, int64_t at_us, struct span outline) {
    struct statement *row = database_query(
        db,
        "SELECT outline FROM configurations WHERE since_us <= ?1 ORDER BY since_us DESC LIMIT 1",
        SQL_VALUES(SQL_INT(at_us)));
    bool is_same = statement_step(row) && span_equal(statement_bytes(row, 0), outline);
    statement_free(row);
    return is_same;
}

static void remove_unneeded(struct database *db) {
    int64_t oldest_needed_us =
        database_number(db, "SELECT max(since_us) FROM configurations WHERE since_us <= %" PRId64,
                        retention_removed(db, RESOLUTION_TRACE).to_us);
    int64_t oldest_kept_us = database_number(
        db, "SELECT since_us FROM configurations ORDER BY since_us DESC LIMIT 1 OFFSET %d",
        KEPT_MAX - 1);
    database_run(db, "DELETE FROM configurations WHERE since_us < %" PRId64,
                 MAX(oldest_needed_us, oldest_kept_us));
}

void configurations_apply(struct database *db, struct span note) {
    struct wire_value values[TAG_OUTLINE + 1] = {0}, value;
    while (note.len && wire_take(&note, &value))
        if (value.tag < COUNT(values))
            values[value.tag] = value;
    int64_t since_us = (int64_t)values[TAG_TIME].number;
    struct span outline = values[TAG_OUTLINE].bytes;
    if (!outline.len || is_in_force(db, since_us, outline))
        return;
    database_change(db, "INSERT INTO configurations VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                    SQL_VALUES(SQL_INT(since_us), SQL_BLOB(outline)));
    remove_unneeded(db);
}

void configurations_scan(struct database *db, int64_t before_us, configuration_visitor *visit,
                         void *context) {
    if (db->older_version && db->older_version < FIRST_VERSION)
        return;
    struct statement *rows = database_query(
        db, "SELECT since_us, outline FROM configurations WHERE since_us < ?1 ORDER BY 1 DESC",
        SQL_VALUES(SQL_INT(before_us)));
    while (statement_step(rows) && visit(context, statement_int(rows, 0), statement_bytes(rows, 1)))
        continue;
    statement_free(rows);
}
