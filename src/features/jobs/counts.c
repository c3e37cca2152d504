#include "features/jobs/counts.h"

#include "services/runtime/monitor.h"

#define EVERY_NS NS_PER_S

_Static_assert((int)MONITOR_JOB_STATES == JOB_OPEN_STATES, "one for each state that is not final");

void job_counts_take(struct job_runner *runner) {
    struct job_counts *job_counts = &runner->outposts[0].worker->monitor->jobs;
    int64_t now = clock_now(), counts[MONITOR_JOB_STATES] = {0};
    if (now < job_counts->taken_at + EVERY_NS)
        return;
    struct statement *rows =
        database_prepare(&runner->db, "SELECT count(*) FROM jobs WHERE state = ?1");
    for (size_t i = 0; i < COUNT(counts); i++) {
        statement_bind(rows, SQL_VALUES(SQL_INT(job_open_states[i])));
        counts[i] = statement_step(rows) ? statement_int(rows, 0) : 0;
    }
    statement_free(rows);
    if (runner->db.failed)
        return;
    for (size_t i = 0; i < COUNT(counts); i++)
        job_counts->counts[i] = counts[i];
    job_counts->items_in_flight = runner->item_attempt_count - runner->landed_count;
    job_counts->taken_at = now;
}
