#include "features/jobs/intake.h"

#include <sys/statvfs.h>

#include "features/jobs/lifecycle.h"

enum { SLICE_ITEMS = 500 };
#define SLICE_BYTES ((int64_t)MIB)
#define SPARE_DISK_BYTES (16 * MIB)
#define UPLOAD_LIFE_US (24 * INT64_C(3600000000)) /* of one that is never finished */

static void name_job(struct job_runner *runner, const struct submission *submission,
                     struct job *job) {
    const struct job_batch *batch = submission->batch;
    job_make_id(runner, JOB_ID_PREFIX, job->id, sizeof job->id);
    job->is_batch = batch != NULL;
    job->kept_bytes = (int64_t)(submission->head.len + JOB_ROW_BYTES +
                                (batch ? batch->metadata.len + batch->errors.len : 0));
    job->created_us = runner->now_us;
    job->started_us = job->last_done_us = job->ended_us = job->answered_claim_us = NONE;
    job->stalled_us = job->approval_ms = job->asked_us = job->expires_us = job->decided_us = NONE;
}

/* Returns how many requests it has. */
static size_t measure_slice(const struct submission *submission, int64_t *bytes) {
    size_t count = 0;
    for (*bytes = 0; count < MIN(submission->count, (size_t)SLICE_ITEMS) && *bytes < SLICE_BYTES;)
        *bytes += job_request_bytes(&submission->requests[count++]);
    return count;
}

/* A slice cannot be rolled back later, and to delete it takes room too. So a draft must never be
 * what fills the disk. */
static bool disk_has_room(const struct job_runner *runner, int64_t bytes) {
    struct statvfs disk;
    return runner->is_shared || statvfs(runner->db.name, &disk) != 0 ||
           (uint64_t)disk.f_bavail * disk.f_frsize >= SPARE_DISK_BYTES + (uint64_t)bytes;
}

static enum intake judge_storage(struct job_runner *runner, const char *tenant, int64_t bytes) {
    enum storage_room room = storage_quota_check(runner, tenant, bytes);
    return room == STORAGE_HAS_ROOM ? INTAKE_NEW
           : room == STORAGE_FULL   ? INTAKE_STORAGE_FULL
                                    : INTAKE_TENANT_STORAGE_FULL;
}

static enum intake judge_bytes(struct job_runner *runner, const struct submission *submission,
                               const struct job *job) {
    if (job->request_bytes > submission->backlog_limit ||
        job->request_bytes + job->kept_bytes > runner->storage_limit / 2)
        return INTAKE_TOO_LARGE;
    if (job_backlog_bytes(&runner->db, span_of(job->tenant), submission->backlog_has_batches) >
        submission->backlog_limit - job->request_bytes)
        return INTAKE_BACKLOG_FULL;
    return judge_storage(runner, job->tenant, job->request_bytes + job->kept_bytes);
}

/* `same` gets the job that has this one's Idempotency-Key. */
static enum intake judge(struct job_runner *runner, const struct submission *submission,
                         const struct job *job, struct job *same) {
    struct database *db = &runner->db;
    bool asked_the_same;
    if (submission->identity.who.at &&
        job_load_same(db, &submission->identity, same, &asked_the_same))
        return asked_the_same ? INTAKE_REPEATED : INTAKE_CONFLICT;
    int64_t unfinished = job_count_unfinished(db, SPAN_NONE);
    if (unfinished >= JOBS_UNFINISHED_OF_TENANT_MAX &&
        job_count_unfinished(db, span_of(job->tenant)) >= JOBS_UNFINISHED_OF_TENANT_MAX)
        return INTAKE_TENANT_FULL;
    return unfinished >= JOBS_UNFINISHED_MAX ? INTAKE_FULL : judge_bytes(runner, submission, job);
}

/* Nobody can see a job or file that is still being written. Its draft names the node that writes
 * it. Once that is 0, job_sweep_some deletes what there is. */
static void open_draft(struct job_runner *runner, const char *id) {
    job_node_beat(&runner->db, runner->node); /* no draft may be without its node's row */
    database_change(&runner->db, "INSERT INTO job_drafts (job, node) VALUES (?1, ?2)",
                    SQL_VALUES(SQL_TEXT(span_of(id)), SQL_INT(runner->node)));
}

static bool holds_draft(struct job_runner *runner, const char *id) {
    struct statement *rows =
        database_query(&runner->db, "SELECT 1 FROM job_drafts WHERE job = ?1 AND node = ?2",
                       SQL_VALUES(SQL_TEXT(span_of(id)), SQL_INT(runner->node)));
    bool is_held = statement_step(rows);
    statement_free(rows);
    return is_held;
}

void intake_abandon(struct job_runner *runner, const char *id) {
    database_change(&runner->db, "UPDATE job_drafts SET node = 0 WHERE job = ?1",
                    SQL_VALUES(SQL_TEXT(span_of(id))));
    file_drop(&runner->db, span_of(id));
    runner->recount_at = 0;
    runner->must_sweep = true;
    loop_post(runner->loop, &runner->turn);
}

static bool begin_slice(struct job_runner *runner) {
    intake_tidy(runner);
    if (runner->db.failed)
        return false;
    database_begin(&runner->db);
    return true;
}

static void end_slice(struct job_runner *runner, const char *id, bool had_draft,
                      enum intake intake) {
    if (had_draft && intake == INTAKE_NEW)
        database_change(&runner->db, "DELETE FROM job_drafts WHERE job = ?1",
                        SQL_VALUES(SQL_TEXT(span_of(id))));
    else if (had_draft && intake != INTAKE_GOES_ON)
        intake_abandon(runner, id);
    if (database_commit(&runner->db) && intake != INTAKE_GOES_ON)
        loop_post(runner->loop, &runner->turn);
}

static void insert_job(struct job_runner *runner, const struct submission *submission,
                       struct job *job) {
    job_insert(&runner->db, job, submission->head, &submission->identity);
    runner->stored_bytes += job->request_bytes + job->kept_bytes;
    if (submission->batch)
        batch_insert(&runner->db, job, submission->batch);
    if (job->total == 0) {
        job->state = JOB_RUNNING;
        lifecycle_save(runner, job);
    }
}

static enum intake write_slice(struct job_runner *runner, struct submission *submission,
                               struct job *job, struct job *same) {
    int64_t bytes;
    size_t count = measure_slice(submission, &bytes), first = (size_t)submission->written;
    bool is_first = first == 0, is_last = first + count == (size_t)job->total;
    if (!is_first && !holds_draft(runner, job->id))
        return INTAKE_INTERRUPTED;
    enum intake intake = is_first || is_last ? judge(runner, submission, job, same) : INTAKE_NEW;
    if (intake != INTAKE_NEW)
        return intake;
    if (!is_last && !disk_has_room(runner, job->request_bytes - submission->written_bytes))
        return INTAKE_DISK_FULL;
    if (is_first && !is_last)
        open_draft(runner, job->id);
    job_requests_insert(&runner->db, job, submission->requests, first, first + count);
    submission->written += (int64_t)count;
    submission->written_bytes += bytes;
    if (is_last) {
        insert_job(runner, submission, job);
        return INTAKE_NEW;
    }
    submission->requests += count;
    submission->count -= count;
    return INTAKE_GOES_ON;
}

enum intake intake_step(struct job_runner *runner, struct submission *submission, struct job *job) {
    struct job same;
    bool has_draft = submission->written > 0;
    if (!has_draft)
        name_job(runner, submission, job);
    if (!begin_slice(runner))
        return INTAKE_INTERRUPTED;
    enum intake intake = write_slice(runner, submission, job, &same);
    end_slice(runner, job->id, has_draft, intake);
    if (intake == INTAKE_REPEATED)
        *job = same;
    return intake;
}

static enum intake write_piece(struct job_runner *runner, struct stored_file *file,
                               struct span content, int64_t life_s) {
    bool is_first = !file->id[0], is_last = life_s != NONE;
    int64_t bytes = (int64_t)content.len + (is_first ? JOB_ROW_BYTES : 0);
    if (!is_first && !holds_draft(runner, file->id))
        return INTAKE_INTERRUPTED;
    if (file->bytes + (int64_t)content.len + JOB_ROW_BYTES > runner->storage_limit / 2)
        return INTAKE_TOO_LARGE;
    enum intake intake = judge_storage(runner, file->tenant, bytes);
    if (intake != INTAKE_NEW)
        return intake;
    if (!is_last && !disk_has_room(runner, bytes))
        return INTAKE_DISK_FULL;
    if (is_first) {
        job_make_id(runner, FILE_ID_PREFIX, file->id, sizeof file->id);
        file->created_us = runner->now_us;
        file->expires_us = runner->now_us + UPLOAD_LIFE_US;
        file_insert(&runner->db, file);
    }
    if (is_first && !is_last)
        open_draft(runner, file->id);
    if (!file_append(&runner->db, span_of(file->id), content))
        return INTAKE_INTERRUPTED;
    file->bytes += (int64_t)content.len;
    runner->stored_bytes += bytes;
    if (!is_last)
        return INTAKE_GOES_ON;
    file->expires_us = file->created_us + life_s * 1000000;
    return file_finish(&runner->db, file) ? INTAKE_NEW : INTAKE_INTERRUPTED;
}

enum intake intake_upload(struct job_runner *runner, struct stored_file *file, struct span content,
                          int64_t life_s) {
    bool has_draft = file->id[0];
    if (!begin_slice(runner))
        return INTAKE_INTERRUPTED;
    enum intake intake = write_piece(runner, file, content, life_s);
    end_slice(runner, file->id, has_draft, intake);
    return intake;
}

void intake_tidy(struct job_runner *runner) {
    if (!runner->may_have_lost_drafts)
        return;
    database_change(&runner->db, "UPDATE job_drafts SET node = 0 WHERE node = ?1",
                    SQL_VALUES(SQL_INT(runner->node)));
    runner->may_have_lost_drafts = runner->db.failed;
    runner->must_sweep = true;
}
