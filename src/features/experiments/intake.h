/* intake.h: adds data points to the stored units and tallies. On the connection's thread, inside a
 * transaction. Failures are left in the database. */
#pragma once
#include "features/experiments/rows.h"

/* Takes them in order, and calls `changed` for the experiment of each. Moves to `unmatched` the
 * reports whose subject it does not know. */
void intake_add(struct database *db, struct link *points, struct link *unmatched,
                void (*changed)(void *context, int64_t experiment), void *context);
/* Keeps only that many of an experiment's worst pairs. */
void intake_trim_examples(struct database *db, int64_t experiment, int64_t most);
