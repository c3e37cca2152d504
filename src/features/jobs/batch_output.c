/* Moves the results of a batch whose job has ended into its two files. Each slice is one
 * transaction, so that any node can go on after a crash, and no line is lost or written twice. */
#include "features/jobs/batch_view.h"
#include "features/jobs/runner.h"

enum { UNRUN_AT_ONCE = 250 };
enum { OUTPUT, ERRORS, FILE_COUNT };

struct writing {
    struct job_runner *runner;
    struct job job;
    struct job_batch batch;
    struct arena arena;
    struct buf lines[FILE_COUNT];
};

static bool take_results(struct writing *w) {
    struct database *db = &w->runner->db;
    struct statement *rows = job_results_query(db, &w->job, NONE, false, FILE_PART_BYTES / 2);
    int64_t last = NONE;
    for (struct job_result result; job_results_step(rows, &result); last = result.item) {
        bool is_answer = result.status == 200 && !view_is_denied(&w->job, &result);
        batch_view_add_result(&w->lines[is_answer ? OUTPUT : ERRORS], &w->job, &result);
        w->job.kept_bytes -= job_result_bytes(&result);
    }
    statement_free(rows);
    job_results_drop(db, &w->job, last);
    return last != NONE;
}

static bool take_unrun(struct writing *w) {
    struct database *db = &w->runner->db;
    struct statement *rows = job_requests_query_left(db, &w->job, UNRUN_AT_ONCE);
    int64_t last = NONE;
    while (statement_step(rows)) {
        last = statement_int(rows, 0);
        batch_view_add_unrun(&w->lines[ERRORS], &w->job, last, statement_bytes(rows, 1));
    }
    statement_free(rows);
    job_requests_drop(db, &w->job, last);
    return last != NONE;
}

/* Returns its id. */
static struct span make_file(struct writing *w, const char *kind) {
    struct stored_file file = {
        .purpose = PURPOSE_BATCH_OUTPUT, .created_us = w->runner->now_us, .expires_us = NEVER};
    job_make_id(w->runner, FILE_ID_PREFIX, file.id, sizeof file.id);
    snprintf(file.name, sizeof file.name, BATCH_ID_PREFIX "%s_%s.jsonl", job_id_digits(&w->job),
             kind);
    JOB_SET(file.tenant, span_of(w->job.tenant));
    JOB_SET(file.workflow, span_of(w->job.workflow));
    file_insert(&w->runner->db, &file);
    return arena_copy(&w->arena, span_of(file.id));
}

static void write_slice(struct writing *w) {
    struct database *db = &w->runner->db;
    struct span *ids[FILE_COUNT] = {&w->batch.output_file, &w->batch.error_file};
    bool is_last = !take_results(w) && !take_unrun(w);
    for (size_t i = 0; i < FILE_COUNT; i++) {
        struct stored_file file;
        if (w->lines[i].len && !ids[i]->len)
            *ids[i] = make_file(w, i == OUTPUT ? "output" : "error");
        file_append(db, *ids[i], buf_span(&w->lines[i]));
        if (is_last && file_load(db, *ids[i], false, &file)) {
            file.expires_us = file.created_us + w->batch.output_life_s * 1000000;
            file_finish(db, &file);
        }
        if (w->lines[i].failed || w->arena.failed)
            database_fail(db, DATABASE_NO_MEMORY);
    }
    if (is_last) {
        w->batch.stage = BATCH_FINISHED;
        w->batch.finished_us = w->runner->now_us;
    }
    job_save(db, &w->job);
    batch_save(db, &w->job, &w->batch);
}

void batch_write_some(struct job_runner *runner) {
    struct writing w = {runner, .arena = arena_with_limit(MIB),
                        .lines = {buf_with_limit(2 * GIB), buf_with_limit(2 * GIB)}};
    database_begin(&runner->db);
    if (batch_find_writing(&runner->db, &w.job) &&
        batch_load(&runner->db, &w.job, &w.arena, &w.batch))
        write_slice(&w);
    (void)!database_commit(&runner->db);
    arena_free(&w.arena);
    for (size_t i = 0; i < FILE_COUNT; i++)
        buf_free(&w.lines[i]);
}
