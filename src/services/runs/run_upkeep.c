#include <inttypes.h>

#include "lib/base/arena.h"
#include "services/runs/run_context.h"
#include "services/runs/run_join.h"
#include "services/store/amendments.h"
#include "services/store/retention.h"

enum { FOLDS_PER_STEP = 200, REMOVALS_PER_STEP = 1000 };
/* A call's trace can come a little after its part. */
#define TRACE_WAIT_US US_PER_MINUTE
#define TRACE_POLL_US INT64_C(100000)

/* Apps export their spans in batches, and collectors batch them again. */
#define SPAN_WAIT_US US_PER_MINUTE
#define LISTENER_POLL_US INT64_C(1000000)

/* The runs of one transaction. */
struct folds {
    struct amendments amendments;
    int64_t now_us;
    enum run_audience audience;
    int64_t ended[FOLDS_PER_STEP]; /* the rows to announce after the commit */
    size_t ended_count;
};

/* One run, while it is brought up to date. */
struct folding {
    int64_t row, stage;
    int64_t credited; /* the call that stands for it in the model view, or NONE */
    struct run_summary before, after;
    struct run_log log;
};

/* A distribution cannot give a value back, so a settled run keeps its times and its place. */
static void keep_what_is_counted(struct folding *f) {
    struct run_summary kept = f->before;
    const struct run_summary *now = &f->after;
    kept.flags = now->flags;
    kept.limit = now->limit;
    kept.calls = now->calls;
    kept.unpriced_calls = now->unpriced_calls;
    kept.last_call = now->last_call;
    kept.success = now->success;
    kept.verdict = now->verdict;
    kept.own_verdict = now->own_verdict;
    kept.cost_usd = now->cost_usd;
    kept.closes_us = now->success == NONE ? kept.closes_us : now->closes_us;
    f->after = kept;
}

static void count(struct amendments *a, struct folding *f, bool is_over, bool has_settled) {
    bool was_counted = f->stage == RUN_STAGE_SETTLED;
    if (was_counted)
        keep_what_is_counted(f);
    f->stage = was_counted || has_settled                   ? RUN_STAGE_SETTLED
               : is_over || run_has(&f->after, RUN_AT_REST) ? RUN_STAGE_RESTING
                                                            : RUN_STAGE_BUSY;
    if (f->stage != RUN_STAGE_SETTLED)
        return;
    struct trace labels;
    run_labels(&f->after, &labels);
    struct aggregate *aggregate = amendments_aggregate(a, f->after.end_us, &labels);
    if (was_counted)
        aggregate_amend_run(aggregate, &f->before, &f->after);
    else
        aggregate_add_run(aggregate, &f->after);
}

/* False if the call's trace is missing. */
static bool credit(struct amendments *a, struct folding *f) {
    int64_t call = f->stage == RUN_STAGE_BUSY ? NONE : f->after.last_call;
    if (f->credited != NONE && f->credited != call)
        amendments_credit(a, f->credited, false, VERDICT_UNSET);
    f->credited = call;
    return call == NONE || amendments_credit(a, call, run_is_success(&f->after),
                                             (enum verdict)f->after.own_verdict);
}

static void save(struct database *db, const struct folding *f, int64_t due_us) {
    struct buf summary = buf_with_limit(RUN_RECORD_MAX);
    run_summary_encode(&f->after, &summary);
    if (summary.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    database_change(db,
                    "UPDATE runs SET stage = ?2, ended_us = ?3, closes_us = ?4, credited = ?5,"
                    " due_us = ?6, summary = ?7 WHERE id = ?1",
                    SQL_VALUES(SQL_INT(f->row), SQL_INT(f->stage), SQL_INT(f->after.end_us),
                               SQL_INT(f->after.closes_us), SQL_INT(f->credited), SQL_INT(due_us),
                               SQL_BLOB(buf_span(&summary))));
    buf_free(&summary);
}

/* For a run that is over. False if its listener is yet to come. */
static bool plan_announcement(struct folds *all, struct folding *f) {
    bool is_done = f->stage == RUN_STAGE_SETTLED || run_has(&f->after, RUN_ANNOUNCED);
    if (!is_done && all->audience == AUDIENCE_AWAITED)
        return false;
    if (!is_done && all->audience == AUDIENCE_PRESENT)
        all->ended[all->ended_count++] = f->row;
    f->after.flags |= RUN_ANNOUNCED;
    return true;
}

static void fold(struct folds *all, struct folding *f) {
    struct amendments *a = &all->amendments;
    int64_t now_us = all->now_us, over_us = run_log_settles_us(&f->log), settles_us = over_us;
    bool is_over = now_us >= over_us;
    if (is_over && run_has(&f->after, RUN_EMPTY)) {
        database_run(a->db, "DELETE FROM run_parts WHERE run = %" PRId64, f->row);
        database_run(a->db, "DELETE FROM runs WHERE id = %" PRId64, f->row);
        return;
    }
    if (run_log_is_traced(&f->log))
        settles_us = MAX(settles_us, f->after.end_us + SPAN_WAIT_US);
    if (is_over && !plan_announcement(all, f))
        settles_us = now_us + LISTENER_POLL_US;
    count(a, f, is_over, now_us >= settles_us);
    int64_t due_us = f->stage == RUN_STAGE_SETTLED ? END_OF_TIME_US
                     : is_over                     ? settles_us
                                                   : over_us;
    if (!credit(a, f) && now_us < f->after.end_us + TRACE_WAIT_US)
        due_us = MIN(due_us, now_us + TRACE_POLL_US);
    save(a->db, f, due_us);
}

static void fold_row(struct folds *all, struct statement *find, int64_t row) {
    struct amendments *a = &all->amendments;
    statement_bind(find, SQL_VALUES(SQL_INT(row)));
    if (!statement_step(find))
        return;
    struct folding f = {
        .row = row, .stage = statement_int(find, 0), .credited = statement_int(find, 1)};
    struct arena arena = arena_with_limit(4 * (size_t)RUN_RECORD_MAX);
    struct span id = arena_copy(&arena, statement_bytes(find, 2));
    struct span tenant = arena_copy(&arena, statement_bytes(find, 3));
    bool is_read = run_summary_decode(&f.before, arena_copy(&arena, statement_bytes(find, 4)));
    statement_bind(find, NULL, 0);
    runs_load(a->db, row, &f.log);
    if (!is_read || arena.failed || !run_log_summarize(&f.log, all->now_us, &f.after))
        database_fail(a->db, is_read ? DATABASE_NO_MEMORY : DATABASE_BAD_ROW);
    f.after.id = id;
    f.after.tenant = tenant;
    f.after.flags |= MAX(f.before.flags, 0) & RUN_ANNOUNCED;
    if (!a->db->failed)
        fold(all, &f);
    run_log_free(&f.log);
    arena_free(&arena);
}

#define DUE "SELECT id FROM runs WHERE due_us <= %" PRId64 " ORDER BY due_us LIMIT %d"

static bool fold_due(struct database *db, int64_t now_us) {
    if (database_number(db, DUE, now_us, 1) == NONE)
        return false;
    database_begin(db); /* and look again, as another node may have been quicker */
    int64_t rows[FOLDS_PER_STEP];
    size_t due = 0;
    struct statement *list = database_prepare(db, DUE, now_us, FOLDS_PER_STEP);
    while (statement_step(list))
        rows[due++] = statement_int(list, 0);
    statement_free(list);

    struct folds all = {amendments_start(db), now_us, .audience = run_context_audience()};
    struct statement *find = database_prepare(
        db, "SELECT stage, credited, name, tenant, summary FROM runs WHERE id = ?1");
    for (size_t i = 0; i < due; i++)
        fold_row(&all, find, rows[i]);
    statement_free(find);
    amendments_write(&all.amendments);
    if (!database_commit(db))
        return false;
    for (size_t i = 0; i < all.ended_count; i++)
        run_context_announce(db, all.ended[i]);
    return true;
}

#define EXPIRED                                                                                    \
    "SELECT id FROM runs WHERE stage = %d AND ended_us < %" PRId64 " ORDER BY ended_us, id LIMIT " \
    "%d"

/* Removes some of the settled runs that ended before then. False if there were none. */
static bool remove_before(struct database *db, int64_t before_us) {
    if (database_number(db, EXPIRED, RUN_STAGE_SETTLED, before_us, 1) == NONE)
        return false;
    database_begin(db);
    database_run(db, "DELETE FROM run_parts WHERE run IN (" EXPIRED ")", RUN_STAGE_SETTLED,
                 before_us, REMOVALS_PER_STEP);
    database_run(db, "DELETE FROM runs WHERE id IN (" EXPIRED ")", RUN_STAGE_SETTLED, before_us,
                 REMOVALS_PER_STEP);
    return database_commit(db);
}

static bool tidy(struct database *db, const struct retention *retention, int64_t now_us) {
    if (fold_due(db, now_us) || traced_calls_remove(db, now_us - RUN_JOIN_WINDOW_US))
        return true;
    int64_t kept_us = retention->traces_ms == NONE ? now_us : retention->traces_ms * 1000;
    int64_t expiry_us = now_us - kept_us;
    if (kept_us >= US_PER_DAY) /* as traces then go by whole days */
        expiry_us -= expiry_us % US_PER_DAY;
    return remove_before(db, MAX(expiry_us, retention_removed(db, RESOLUTION_TRACE).to_us));
}

static void apply_note(struct database *db, struct span note) {
    if (!run_join_apply_note(db, note))
        runs_apply_note(db, note);
}

static bool trim(struct database *db, int64_t before_us) {
    return remove_before(db, before_us) || traced_calls_remove(db, before_us);
}

const struct note_handler run_notes = {apply_note, tidy, trim, run_join_see_traces};
