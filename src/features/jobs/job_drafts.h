/* job_drafts.h: jobs whose requests are still being written. On the connection's thread.
 * Such a job has no row of its own, so nobody can see it. Its draft names the node that writes it.
 * Once that is given up, job_sweep_some deletes its requests, and it can never become a job. */
#pragma once
#include "features/jobs/job_rows.h"

void job_draft_open(struct database *db, const struct job *job, int64_t node);
bool job_draft_is_held(struct database *db, const struct job *job, int64_t node);
/* In the transaction that inserts the job. */
void job_draft_close(struct database *db, const struct job *job);
void job_draft_give_up(struct database *db, const struct job *job);
void job_drafts_give_up(struct database *db, int64_t node);
