/* lifecycle.h: how a job moves from state to state. On the job runner's thread.
 * If the connection has failed afterwards, a result means nothing. */
#pragma once
#include "features/jobs/items.h"
#include "features/jobs/runner.h"

enum { JOB_PARALLEL_DEFAULT = 8, JOB_PARALLEL_MAX = CONFIG_JOB_PARALLEL_MAX };

/* False if there is none, or it is past retention. */
bool lifecycle_find(struct job_runner *runner, struct span id, struct job *job);

struct decision {
    enum job_state state;          /* cancelled, rejected, or succeeded for an approval */
    struct span key, user, reason; /* for the record */
};

/* Reads `job` anew, and ends it so if it can be. False if it has not ended by this. */
bool lifecycle_decide(struct job_runner *runner, const struct decision *decision, struct job *job);

/* Reads `job` anew, and lets it go on; false unless it was paused. `key` is the admin's. */
bool lifecycle_resume(struct job_runner *runner, struct span key, bool outlives_key,
                      struct job *job);

/* The rest is for inside a transaction. These two leave the saving to the caller. */
void lifecycle_pause(struct job_runner *runner, struct job *job);
void lifecycle_end_wait(struct job *job);
/* This also moves on a job whose items are all done. */
void lifecycle_save(struct job_runner *runner, struct job *job);
void lifecycle_expire(struct job_runner *runner);
