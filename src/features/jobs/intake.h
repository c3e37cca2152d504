/* intake.h: writes a new job down. On the job runner's thread.
 * A large one goes in slices, each a transaction of its own, so that the job runner can do its
 * other work in between. The job exists only once the last is committed. If the connection has
 * failed afterwards, a result means nothing. */
#pragma once
#include "features/jobs/items.h"
#include "features/jobs/runner.h"

enum { JOBS_UNFINISHED_MAX = 20000, JOBS_UNFINISHED_OF_TENANT_MAX = 5000 };

/* Borrows all that it points to. */
struct submission {
    struct span head; /* header lines for each item */
    struct job_identity identity;
    const struct job_request *requests;
    int64_t backlog_limit; /* bytes of its tenant's items that are not done */
    size_t written;        /* starts at 0 */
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

/* At first `job` has its names, `total`, `parallel` and what its items inherit, and is otherwise
 * zero. If it turns out new or repeated, it is then the job that is on disk. */
enum intake intake_step(struct job_runner *runner, struct submission *submission, struct job *job);
/* Outside a transaction. Gives up the drafts that a failure may have left without a writer. */
void intake_tidy(struct job_runner *runner);
