/* run_context.h: what the upkeep of stored runs is told by the rest of the process, which has one
 * store, as it has one table of note handlers. Any thread, behind a lock. */
#pragma once
#include "services/runs/run_rows.h"

/* Holds it. From before the store opens; NULL once that has closed. */
void run_context_configure(const struct config *config);
/* The caller releases it. NULL outside a gateway. */
const struct config *run_context_hold_config(void);

/* Told of each run once it is over, on one node of a cluster. On the writer's thread. */
typedef void run_listener(void *context, const struct config *config, const struct run_summary *run,
                          const struct run_log *log);
/* NULL for none. While the configuration has export.otlp, the runs then wait for one. */
void run_context_listen(run_listener *listener, void *context);

/* These two are for upkeep. */
enum run_audience { AUDIENCE_NONE, AUDIENCE_AWAITED, AUDIENCE_PRESENT };
enum run_audience run_context_audience(void);
/* Tells the listener of a stored run. */
void run_context_announce(struct database *db, int64_t row);
