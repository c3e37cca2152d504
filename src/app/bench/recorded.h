/* recorded.h: turns a gateway's stored traces into a plan. Blocks; on the database's thread. */
#pragma once
#include "app/bench/plan.h"
#include "services/store/schema.h"

/* Adds a group like `like` for each workflow, not loaded yet. If `like` names a workflow, only its
 * calls are taken. A failure to read is left in the database. */
MUST_USE bool recorded_add_groups(struct bench_plan *plan, const struct bench_group *like,
                                  struct database *db, struct period period, struct error *error);
/* Gives a group that has no budget of its own the limits of its workflow. */
void recorded_take_budget(struct bench_group *group, const struct config *config);
