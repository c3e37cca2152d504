#include "features/jobs/intake.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/statvfs.h>

#include "core/trace/request_id.h"

enum { SLICE_ITEMS = 500 };
#define SLICE_BYTES MIB
#define SPARE_DISK_BYTES (16 * MIB)

/* Ordered by time, and random enough to be unique over nodes. */
static void name_job(struct job_runner *runner, struct job *job) {
    snprintf(job->id, sizeof job->id, "job_%016" PRIx64 "%012" PRIx64, request_id_next(),
             random_next(&runner->random) >> 16);
    job->created_us = runner->now_us;
    job->started_us = job->last_done_us = job->ended_us = job->answered_claim_us = NONE;
    job->stalled_us = job->approval_ms = job->asked_us = job->expires_us = job->decided_us = NONE;
}

static void measure_job(const struct submission *submission, struct job *job) {
    job->kept_bytes = (int64_t)submission->head.len + JOB_ROW_BYTES;
    for (int64_t i = 0; i < job->total; i++)
        job->request_bytes += job_request_bytes(&submission->requests[i]);
}

static size_t end_of_slice(const struct submission *submission, size_t total) {
    size_t end = submission->written, last = MIN(total, end + SLICE_ITEMS);
    for (size_t bytes = 0; end < last && bytes < SLICE_BYTES; end++)
        bytes += (size_t)job_request_bytes(&submission->requests[end]);
    return end;
}

/* A slice cannot be rolled back later, and to delete it takes room too. So a draft must never be
 * what fills the disk. */
static bool disk_has_room(const struct job_runner *runner, const struct submission *submission,
                          size_t total) {
    struct statvfs disk;
    if (runner->is_shared || statvfs(runner->db.name, &disk) != 0)
        return true;
    uint64_t needed = SPARE_DISK_BYTES;
    for (size_t i = submission->written; i < total; i++)
        needed += (size_t)job_request_bytes(&submission->requests[i]);
    return (uint64_t)disk.f_bavail * disk.f_frsize >= needed;
}

static enum intake judge_bytes(struct job_runner *runner, const struct submission *submission,
                               const struct job *job) {
    if (job->request_bytes > submission->backlog_limit ||
        job->request_bytes + job->kept_bytes > runner->storage_limit / 2)
        return INTAKE_TOO_LARGE;
    if (job_backlog_bytes(&runner->db, span_of(job->tenant)) + job->request_bytes >
        submission->backlog_limit)
        return INTAKE_BACKLOG_FULL;
    enum storage_room room =
        storage_quota_check(runner, job->tenant, job->request_bytes + job->kept_bytes);
    return room == STORAGE_HAS_ROOM ? INTAKE_NEW
           : room == STORAGE_FULL   ? INTAKE_STORAGE_FULL
                                    : INTAKE_TENANT_STORAGE_FULL;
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

#define JOB_ID SQL_TEXT(span_of(job->id))

/* A job whose requests are still being written has no row, so nobody can see it. Its draft names
 * the node that writes it. Once that is 0, job_sweep_some deletes the requests. */
static bool holds_draft(struct database *db, const struct job *job, int64_t node) {
    struct statement *rows =
        database_query(db, "SELECT 1 FROM job_drafts WHERE job = ?1 AND node = ?2",
                       SQL_VALUES(JOB_ID, SQL_INT(node)));
    bool is_held = statement_step(rows);
    statement_free(rows);
    return is_held;
}

static enum intake write_slice(struct job_runner *runner, struct submission *submission,
                               const struct job *job, struct job *same) {
    struct database *db = &runner->db;
    size_t total = (size_t)job->total, end = end_of_slice(submission, total);
    bool is_first = submission->written == 0, is_last = end == total;
    if (!is_first && !holds_draft(db, job, runner->node))
        return INTAKE_INTERRUPTED;
    enum intake intake = is_first || is_last ? judge(runner, submission, job, same) : INTAKE_NEW;
    if (intake != INTAKE_NEW)
        return intake;
    if (!is_last && !disk_has_room(runner, submission, total))
        return INTAKE_DISK_FULL;
    if (is_first && !is_last) {
        job_node_beat(db, runner->node); /* no draft may be without its node's row */
        database_change(db, "INSERT INTO job_drafts (job, node) VALUES (?1, ?2)",
                        SQL_VALUES(JOB_ID, SQL_INT(runner->node)));
    }
    job_requests_insert(db, job, submission->requests, submission->written, end);
    submission->written = end;
    if (!is_last)
        return INTAKE_GOES_ON;
    job_insert(db, job, submission->head, &submission->identity);
    runner->stored_bytes += job->request_bytes + job->kept_bytes;
    if (!is_first)
        database_change(db, "DELETE FROM job_drafts WHERE job = ?1", SQL_VALUES(JOB_ID));
    return INTAKE_NEW;
}

enum intake intake_step(struct job_runner *runner, struct submission *submission, struct job *job) {
    struct job same;
    bool has_draft = submission->written > 0;
    if (!has_draft) {
        name_job(runner, job);
        measure_job(submission, job);
    }
    intake_tidy(runner);
    if (runner->db.failed)
        return INTAKE_INTERRUPTED;
    database_begin(&runner->db);
    enum intake intake = write_slice(runner, submission, job, &same);
    if (has_draft && intake != INTAKE_GOES_ON && intake != INTAKE_NEW) {
        database_change(&runner->db, "UPDATE job_drafts SET node = 0 WHERE job = ?1",
                        SQL_VALUES(JOB_ID));
        runner->must_sweep = true;
    }
    if (database_commit(&runner->db) && intake != INTAKE_GOES_ON)
        loop_post(runner->loop, &runner->turn);
    if (intake == INTAKE_REPEATED)
        *job = same;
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
