/* run_view.h: a run as JSON, for the API, the dashboard and `pacer trace`. Any thread that may use
 * what it is given. docs/reference/runs.md lists the members. */
#pragma once
#include "services/runs/run_rows.h"

/* These two add members, without the braces, so that the caller can add its own. */
void run_view_add_figures(struct buf *out, const struct run_summary *run, int64_t now_us);
/* `steps` and `withdrawn_tools`, with a comma first. */
void run_view_add_steps(struct buf *out, const struct run_summary *run, const struct run_log *log);

/* "open", "finished" or "abandoned". */
const char *run_view_state(const struct run_summary *run, int64_t now_us);
/* "open", or a call's status. */
const char *run_view_step_status(const struct run_part *part);

/* One object: the figures, the steps, and the `traces` of its calls. `row` and `run` are what a
 * run_visitor got. Blocks; failures are left in the database. */
void run_view_add_stored(struct buf *out, struct database *db, int64_t row,
                         const struct run_summary *run);
/* The same for the run of that id that is nearest to `at_us`, or for NONE the latest. `tenant` is
 * absent for any. False if there is none. */
bool run_view_add_named(struct buf *out, struct database *db, struct span tenant, struct span id,
                        int64_t at_us);
