/* intake.h: writes a new job or an uploaded file down. On the job runner's thread.
 * A large one goes in slices, each a transaction of its own, so that the job runner can do its
 * other work in between. It exists only once the last is committed. If the connection has
 * failed afterwards, a result means nothing. */
#pragma once
#include "features/jobs/batch_rows.h"
#include "features/jobs/items.h"
#include "features/jobs/runner.h"

enum { JOBS_UNFINISHED_MAX = 20000, JOBS_UNFINISHED_OF_TENANT_MAX = 5000 };

/* Borrows all that it points to. */
struct submission {
    struct span head; /* header lines for each item */
    struct job_identity identity;
    const struct job_batch *batch; /* or NULL */
    /* The next to be written: all that are left, or at least one. A step moves them on. */
    const struct job_request *requests;
    size_t count;
    int64_t backlog_limit; /* bytes of its tenant's items that are not done */
    bool backlog_has_batches;
    int64_t written, written_bytes; /* start at 0 */
};

enum intake {
    INTAKE_GOES_ON, /* call again */
    INTAKE_NEW,
    INTAKE_REPEATED,
    INTAKE_CONFLICT,
    INTAKE_TENANT_FULL,
    INTAKE_FULL,
    INTAKE_TOO_LARGE, /* it would never fit */
    INTAKE_BACKLOG_FULL,
    INTAKE_TENANT_STORAGE_FULL,
    INTAKE_STORAGE_FULL,
    INTAKE_DISK_FULL,
    INTAKE_INTERRUPTED
};

/* At first `job` has its names, `total`, `request_bytes`, `parallel` and what its items inherit,
 * and is otherwise zero. If it turns out new or repeated, it is then the job that is on disk.
 * One with no items is a batch whose input is not valid, and fails at once. */
enum intake intake_step(struct job_runner *runner, struct submission *submission, struct job *job);
/* Adds `content` to an upload. At first `file` has only its tenant and audience, and with the last
 * piece also its name. `life_s` is NONE before that. */
enum intake intake_upload(struct job_runner *runner, struct stored_file *file, struct span content,
                          int64_t life_s);
/* Gives up a job or file of which some slices have been written. */
void intake_abandon(struct job_runner *runner, const char *id);
/* Outside a transaction. Gives up the drafts that a failure may have left without a writer. */
void intake_tidy(struct job_runner *runner);
