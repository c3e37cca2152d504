/* counts.h: counts the unfinished jobs for /metrics, so that a scrape never waits for the tables.
 * On the job runner's thread. */
#pragma once
#include "features/jobs/runner.h"

/* Leaves the counts with the monitor, unless it has just done so. A failure is left in the
 * database. */
void job_counts_take(struct job_runner *runner);
