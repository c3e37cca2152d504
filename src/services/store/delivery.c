#include "services/store/delivery.h"

#include "lib/base/log.h"
#include "lib/db/postgres.h"
#include "services/store/notes.h"
#include "services/store/rollups.h"

/* Also waits for a transaction of the same sender whose fate is not known yet. */
static int64_t last_applied(struct database *db, int64_t sender) {
    struct statement *row = database_query(db,
                                           "INSERT INTO senders VALUES (?1, 0, now()) ON CONFLICT"
                                           " (id) DO UPDATE SET seen = now() RETURNING applied",
                                           SQL_VALUES(SQL_INT(sender)));
    int64_t applied = statement_step(row) ? statement_int(row, 0) : NONE;
    statement_free(row);
    return applied;
}

static void apply_traces(struct database *db, const struct batch_item *traces, size_t count) {
    traces_insert(db, traces, count); /* the larger part, which all nodes do side by side */
    postgres_take_turn(db);
    rollups_add(db, traces, count);
    notes_see_traces(db, traces, count);
}

static bool is_refusal(struct database *db) {
    return db->damaged || postgres_fault(db) == POSTGRES_REJECTED;
}

typedef void applier(struct database *db, const struct batch_item *items, size_t count);

/* Leaves out the items that can never be stored, which would hold up all after them. Halves the
 * rest to find them, and returns how many they were. */
static size_t apply_what_fits(struct database *db, applier *apply, const struct batch_item *items,
                              size_t count) {
    static _Atomic int64_t logged_at;
    if (db->failed || count == 0)
        return 0;
    database_run(db, "SAVEPOINT part");
    apply(db, items, count);
    bool is_refused = is_refusal(db);
    if (is_refused) {
        if (count == 1 && log_is_due(&logged_at))
            log_line(LOG_ERROR, "a record cannot be stored, and is dropped: %s", db->error.message);
        db->failed = db->damaged = false;
        database_run(db, "ROLLBACK TO part");
    }
    database_run(db, "RELEASE part");
    if (!is_refused || count == 1)
        return is_refused;
    size_t left_out = apply_what_fits(db, apply, items, count / 2);
    return left_out + apply_what_fits(db, apply, items + count / 2, count - count / 2);
}

struct shipment {
    struct spool *spool;
    struct database *db;
    struct spool_batch batch;
    size_t lost_traces, lost_notes;
};

static void apply_batch(struct shipment *s, bool with_care) {
    const struct spool_batch *batch = &s->batch;
    s->lost_traces = batch->unreadable;
    if (with_care) {
        postgres_take_turn(s->db);
        s->lost_traces += apply_what_fits(s->db, apply_traces, batch->traces, batch->trace_count);
        s->lost_notes = apply_what_fits(s->db, notes_apply, batch->notes, batch->note_count);
    } else {
        apply_traces(s->db, batch->traces, batch->trace_count);
        notes_apply(s->db, batch->notes, batch->note_count);
    }
    database_change(s->db, "UPDATE senders SET applied = ?2 WHERE id = ?1",
                    SQL_VALUES(SQL_INT(batch->sender), SQL_INT(batch->last_number)));
}

static bool send_shipment(struct shipment *s, int64_t sender, bool with_care, struct error *error) {
    spool_batch_free(&s->batch);
    s->db->damaged = false; /* one unreadable row is no reason to give up a whole server */
    postgres_begin(s->db);
    int64_t applied = last_applied(s->db, sender);
    bool is_loaded = !s->db->failed && spool_load(s->spool, sender, applied, &s->batch, error);
    if (is_loaded)
        apply_batch(s, with_care);
    if (!database_commit(s->db))
        *error = s->db->error;
    return is_loaded && !s->db->failed;
}

bool delivery_step(struct spool *spool, struct database *db, struct delivery *done,
                   struct error *error) {
    int64_t sender = spool_next_sender(spool), removed = NONE;
    *done = (struct delivery){.was_due = sender != NONE};
    if (!done->was_due)
        return true;
    struct shipment s = {.spool = spool, .db = db};
    if (send_shipment(&s, sender, false, error) ||
        (is_refusal(db) && send_shipment(&s, sender, true, error)))
        removed = spool_remove(spool, sender, s.batch.last_number, error);
    if (removed != NONE) {
        if (s.batch.unreadable)
            log_line(LOG_ERROR, "%zu traces were damaged in " SPOOL_FILE ", and are dropped",
                     s.batch.unreadable);
        done->had_notes = s.batch.note_count > 0;
        done->written = removed - (int64_t)s.lost_traces;
        done->dropped = (int64_t)(s.lost_traces + s.lost_notes);
    }
    spool_batch_free(&s.batch);
    return removed != NONE;
}
