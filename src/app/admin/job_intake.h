/* job_intake.h: what the routes that make a job have in common. See job_handler.h for threads. */
#pragma once
#include "app/admin/job_handler.h"
#include "call/item.h"
#include "features/jobs/intake.h"
#include "features/jobs/manifest.h"

/* The headers of a job of many items are checked with this, as each body is its item's affair. */
#define BLANK_CALL SPAN("{\"messages\":[]}")

struct job_intake {
    struct job_handler base;
    struct span idempotency_key;
    struct digest who, what; /* `what` starts as the request's digest, if there is such a key */
    struct buf head;         /* the route frees it */
    struct submission submission;
};

/* Takes the Idempotency-Key. Any thread that has the handler. */
void job_intake_read_identity(struct job_intake *in);
/* Fills in the job and the submission, but for their items. `route` parts Idempotency-Keys. Set
 * `submission.batch` and the job's `total` first. */
MUST_USE bool job_intake_prepare(struct job_intake *in, const struct applicant_options *options,
                                 const struct manifest *manifest, const char *route);
/* On the job runner's thread: writes a slice, and asks to go on or refuses. True once the job is
 * on disk. */
bool job_intake_store(struct job_intake *in, struct job_runner *runner);
/* For what any stored thing may meet. `what` is "job" or "file". */
void job_intake_refuse_for_room(struct job_handler *j, enum intake intake, const char *what);
