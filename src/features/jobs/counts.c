#include "features/jobs/counts.h"

#include "services/runtime/monitor.h"

#define EVERY_NS NS_PER_S

_Static_assert((int)MONITOR_JOB_STATES == JOB_OPEN_STATES, "one for each state that is not final");

void census_take(struct office *office) {
    struct job_census *census = &office->outposts[0].worker->monitor->jobs;
    int64_t now = clock_now(), counts[MONITOR_JOB_STATES] = {0};
    if (now < census->taken_at + EVERY_NS)
        return;
    struct statement *rows =
        database_prepare(&office->db, "SELECT count(*) FROM jobs WHERE state = ?1");
    for (size_t i = 0; i < COUNT(counts); i++) {
        statement_bind(rows, SQL_VALUES(SQL_INT(job_open_states[i])));
        counts[i] = statement_step(rows) ? statement_int(rows, 0) : 0;
    }
    statement_free(rows);
    if (office->db.failed)
        return;
    for (size_t i = 0; i < COUNT(counts); i++)
        census->counts[i] = counts[i];
    census->items_in_flight = office->flight_count - office->landed_count;
    census->taken_at = now;
}
