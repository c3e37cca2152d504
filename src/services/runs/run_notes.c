#include <inttypes.h>

#include "core/trace/request_id.h"
#include "core/trace/wire.h"
#include "services/runs/run_rows.h"

enum { TAG_TENANT = 1, TAG_ID, TAG_PART, TAG_CLOSES, TAG_NEW_ROW, TAG_LATEST_ONLY, TAG_END };
_Static_assert((int)TAG_END <= (int)RUN_NOTE_TAGS, "run_join.c has the later ones");

/* Until upkeep has worked out when a run closes. */
#define OPEN_FOR_US (5 * US_PER_MINUTE)

void runs_write_note(struct buf *note, struct span tenant, struct span id, struct span part,
                     int64_t closes_us, bool latest_only) {
    wire_add_bytes(note, TAG_TENANT, tenant);
    wire_add_bytes(note, TAG_ID, id);
    wire_add_bytes(note, TAG_PART, part);
    wire_add_number(note, TAG_CLOSES, (uint64_t)closes_us);
    wire_add_number(note, TAG_NEW_ROW, (uint64_t)request_id_next());
    if (latest_only)
        wire_add_number(note, TAG_LATEST_ONLY, 1);
}

struct found {
    int64_t row; /* or NONE */
    int64_t began_us, closes_us;
    bool is_marked; /* as changed */
    bool has_later; /* a run of the same id */
};

/* An id can be used again once its run has closed, so the part's time tells which run is meant. */
static struct found find_row(struct database *db, struct span tenant, struct span id,
                             const struct run_part *part) {
    struct statement *rows =
        database_query(db,
                       "SELECT id, began_us, closes_us, finished, due_us FROM runs WHERE name = ?1"
                       " AND tenant = ?2 ORDER BY began_us DESC LIMIT 100",
                       SQL_VALUES(SQL_TEXT(id), SQL_TEXT(tenant)));
    struct found found = {.row = NONE};
    for (bool is_later = true; is_later && statement_step(rows);) {
        int64_t closes_us = statement_int(rows, 2);
        bool is_over = part->kind == RUN_PART_FINISH
                           ? statement_int(rows, 3) && part->start_us > closes_us + RUN_GRACE_US
                           : run_part_starts_anew(part, closes_us);
        is_later = statement_int(rows, 1) > part->start_us;
        if (is_later || !is_over)
            found = (struct found){statement_int(rows, 0), statement_int(rows, 1), closes_us,
                                   statement_int(rows, 4) == 0, found.row != NONE};
    }
    statement_free(rows);
    return found;
}

static void mark_changed(struct database *db, struct found found, const struct run_part *part,
                         int64_t closes_us) {
    int64_t row = found.row;
    if (part->kind == RUN_PART_FINISH)
        database_change(
            db, "UPDATE runs SET finished = 1, closes_us = ?2 WHERE id = ?1 AND finished = 0",
            SQL_VALUES(SQL_INT(row), SQL_INT(part->start_us)));
    if (found.is_marked && found.began_us <= part->start_us && found.closes_us >= closes_us)
        return;
    database_change(db,
                    "UPDATE runs SET due_us = 0,"
                    " began_us = CASE WHEN began_us > ?2 THEN ?2 ELSE began_us END,"
                    " closes_us = CASE WHEN finished = 0 AND stage < ?4 AND closes_us < ?3 THEN ?3"
                    " ELSE closes_us END WHERE id = ?1",
                    SQL_VALUES(SQL_INT(row), SQL_INT(part->start_us), SQL_INT(closes_us),
                               SQL_INT(RUN_STAGE_SETTLED)));
}

/* A part on its way to a run. */
struct arrival {
    struct span tenant, id, bytes;
    struct run_part part;
    int64_t closes_us, new_row;
};

static void store(struct database *db, struct found found, const struct arrival *a) {
    const struct run_part *part = &a->part;
    int64_t row = found.row == NONE ? a->new_row : found.row;
    int64_t closes_us = MAX(a->closes_us, part->start_us);
    if (found.row != NONE)
        mark_changed(db, found, part, closes_us);
    else if (!database_change(
                 db,
                 "INSERT INTO runs (id, name, tenant, began_us, closes_us, finished, stage,"
                 " ended_us, due_us) VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0, ?4, 0)"
                 " ON CONFLICT DO NOTHING",
                 SQL_VALUES(SQL_INT(row), SQL_TEXT(a->id), SQL_TEXT(a->tenant),
                            SQL_INT(part->start_us), SQL_INT(closes_us),
                            SQL_INT(part->kind == RUN_PART_FINISH))))
        return;
    bool may_change = run_part_is(part, PART_OPEN) || part->kind == RUN_PART_VERDICT;
    database_change(
        db,
        "INSERT INTO run_parts VALUES (?1, ?2, ?3, ?4) ON CONFLICT (run, id) DO UPDATE"
        " SET may_change = ?3, part = ?4 WHERE run_parts.may_change = 1",
        SQL_VALUES(SQL_INT(row), SQL_INT(part->id), SQL_INT(may_change), SQL_BLOB(a->bytes)));
}

void runs_apply_note(struct database *db, struct span note) {
    struct wire_value at[TAG_END] = {0}, value;
    while (note.len && wire_take(&note, &value))
        if (value.tag < TAG_END)
            at[value.tag] = value;
    struct arrival a = {at[TAG_TENANT].bytes, at[TAG_ID].bytes, at[TAG_PART].bytes,
                        .closes_us = (int64_t)at[TAG_CLOSES].number,
                        .new_row = (int64_t)at[TAG_NEW_ROW].number};
    if (!a.bytes.len || !run_part_decode(&a.part, a.bytes))
        return; /* failing would hold up every trace behind it */
    struct found found = find_row(db, a.tenant, a.id, &a.part);
    if (!found.has_later || !at[TAG_LATEST_ONLY].number)
        store(db, found, &a);
}

static struct found find_row_of_call(struct database *db, struct span tenant, struct span id,
                                     int64_t call_id) {
    return find_row(
        db, tenant, id,
        &(struct run_part){.kind = RUN_PART_CALL, .start_us = request_id_unix_us(call_id)});
}

int64_t runs_row_of_call(struct database *db, struct span tenant, struct span id, int64_t call_id) {
    return find_row_of_call(db, tenant, id, call_id).row;
}

/* The run may have no row yet, as a batch's traces are stored before its notes. */
enum run_taking runs_add_joined(struct database *db, struct span tenant, struct span id,
                                struct span part, int64_t call_id) {
    struct arrival a = {tenant, id, part, .new_row = request_id_next()};
    struct found found = find_row_of_call(db, tenant, id, call_id);
    if (!run_part_decode(&a.part, part) ||
        database_number(db, "SELECT count(*) FROM run_parts WHERE run = %" PRId64, found.row) >=
            RUN_PARTS_MAX)
        return RUN_NO_ROOM;
    if (found.row != NONE && run_part_starts_anew(&a.part, found.closes_us))
        return RUN_ELSEWHERE;
    if (found.row == NONE || a.part.kind == RUN_PART_CALL)
        a.closes_us = MAX(run_part_end_us(&a.part), request_id_unix_us(call_id)) + OPEN_FOR_US;
    store(db, found, &a);
    return RUN_TAKEN;
}
