/* solve.h: searches for the least that keeps the budgets. On the whatif's thread. */
#pragma once
#include "features/whatif/gate.h"

/* Of a workflow with no error_budget, the share of calls that must be in budget. */
#define SOLVE_ATTAINMENT 0.95

/* With no gates, the budgets are kept if each workflow is within its error budget, and no more of
 * its calls are refused than were. */
struct solve_goal {
    const struct whatif_gate *gates;
    size_t gate_count;
};

enum solve_answer { SOLVE_FOUND, SOLVE_NONE, SOLVE_FAILED };

/* `replicas` are those that the change points to. It sets the counts from `fixed` on, to the fewest
 * that keep the budgets of the workflows that use them. With SOLVE_NONE they are the most there can
 * be. Unless it failed, `result` is for those counts; free it either way. */
enum solve_answer solve_replicas(struct whatif *whatif, const struct whatif_change *change,
                                 struct whatif_replicas *replicas, size_t fixed,
                                 const struct solve_goal *goal, struct whatif_result *result,
                                 struct error *error);

struct candidate_verdict {
    bool keeps_budgets;
    double cost_usd; /* NAN if nothing is priced */
    size_t replicas; /* of engines; the fewer win among equal costs */
};

/* The change with each of the configurations in turn. `*best` is the cheapest that keeps the
 * budgets, or with SOLVE_NONE the first. `result` is its own, as above. */
enum solve_answer solve_candidates(struct whatif *whatif, const struct whatif_change *change,
                                   struct config *const *configs, size_t count,
                                   const struct solve_goal *goal,
                                   struct candidate_verdict *verdicts, size_t *best,
                                   struct whatif_result *result, struct error *error);
