#include "jobs/census.h"

#include "state/monitor.h"

#define EVERY_NS NS_PER_S

_Static_assert((int)MONITOR_JOB_STATES == JOB_SUCCEEDED, "one for each state that is not final");

void census_take(struct office *office) {
    struct job_census *census = &office->outposts[0].worker->monitor->jobs;
    int64_t now = clock_now(), counts[MONITOR_JOB_STATES] = {0};
    if (now < census->taken_at + EVERY_NS)
        return;
    struct statement *rows = database_prepare(
        &office->db, "SELECT state, count(*) FROM jobs WHERE state BETWEEN 0 AND %d GROUP BY state",
        MONITOR_JOB_STATES - 1);
    while (statement_step(rows))
        counts[statement_int(rows, 0)] = statement_int(rows, 1);
    statement_free(rows);
    if (office->db.failed)
        return;
    for (size_t i = 0; i < COUNT(counts); i++)
        census->counts[i] = counts[i];
    census->items_in_flight = office->flight_count - office->landed_count;
    census->taken_at = now;
}
