/* Traces have no index by tenant, so each step looks through a range of ids. */
#include <inttypes.h>

#include "core/trace/request_id.h"
#include "services/store/days.h"
#include "services/store/traces.h"

enum { SCANNED_PER_STEP = 20000, ERASED_PER_STEP = 500 };

/* Adds the ids from the cursor on, and moves that past what it has read. */
static void find_ids(struct erasure *e, const char *table, int64_t end, struct buf *ids) {
    struct statement *rows = database_prepare(
        e->db, "SELECT id, record FROM %s WHERE id >= ?2 AND id < ?3 AND %s ORDER BY id LIMIT %d",
        table, traces_holding(e->db, "record").text, ERASED_PER_STEP);
    statement_bind(rows, SQL_VALUES(SQL_BLOB(e->tenant), SQL_INT(e->cursor), SQL_INT(end)));
    int64_t count = 0, id = 0;
    for (struct record record; statement_step(rows); count++) {
        id = statement_int(rows, 0);
        if (record_decode(&record, id, statement_bytes(rows, 1)) &&
            span_equal(record.trace.tenant, e->tenant))
            buf_printf(ids, "%s%" PRId64, ids->len ? "," : "", id);
    }
    statement_free(rows);
    e->cursor = count == ERASED_PER_STEP ? id + 1 : end;
}

static void remove_ids(struct erasure *e, const char *table, struct buf *ids) {
    database_begin(e->db);
    /* Another node's call may have the same id. */
    struct statement *removal =
        database_prepare(e->db, "DELETE FROM %s WHERE id IN (%s) AND %s", table, buf_text(ids),
                         traces_holding(e->db, "record").text);
    statement_change(removal, SQL_VALUES(SQL_BLOB(e->tenant)));
    statement_free(removal);
    (void)!database_commit(e->db);
}

bool traces_erase(struct erasure *e) {
    if (e->is_repeat) /* no call stays open for longer */
        e->cursor = MAX(e->cursor, request_id_floor(e->before_us - US_PER_DAY));
    int64_t last = request_id_floor(e->before_us);
    int64_t day = days_next(e->db, RESOLUTION_TRACE, request_id_unix_us(e->cursor) / US_PER_DAY);
    if (day == NONE || e->cursor >= last)
        return false;
    struct table_name table = days_table(e->db, RESOLUTION_TRACE, day);
    int64_t end = database_number(
        e->db, "SELECT id FROM %s WHERE id >= %" PRId64 " ORDER BY id LIMIT 1 OFFSET %d",
        table.text, e->cursor, SCANNED_PER_STEP);
    end = MIN(end == NONE ? request_id_floor((day + 1) * US_PER_DAY) : end, last);
    struct buf ids = buf_with_limit(12 * KIB);
    find_ids(e, table.text, end, &ids);
    if (ids.failed)
        database_fail(e->db, DATABASE_NO_MEMORY);
    if (ids.len && !e->db->failed)
        remove_ids(e, table.text, &ids);
    buf_free(&ids);
    return !e->db->failed;
}
