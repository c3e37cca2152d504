#include "features/whatif/solve.h"

#include <math.h>

#define MORE_REFUSED_MAX 0.01

struct search {
    struct whatif *whatif;
    struct whatif_change change;
    const struct solve_goal *goal;
    size_t fixed; /* the change's later replicas are sought, if there are any */
    struct whatif_result *result;
    struct error *error;
    bool has_failed;
};

static bool keeps_own_budget(const struct config *config, const struct whatif_row *row) {
    const struct workflow *workflow = config ? config_workflow(config, row->workflow) : NULL;
    double allowed = workflow ? workflow->budget.error_budget : NAN;
    double wanted = isnan(allowed) ? SOLVE_ATTAINMENT : 1 - allowed;
    return row->predicted && !(whatif_figure(row->predicted, "attainment").value < wanted) &&
           whatif_difference(row->check, row->predicted, "refusal_rate").value <= MORE_REFUSED_MAX;
}

static bool concerns(const struct search *search, const struct whatif_row *row) {
    bool any = search->fixed == search->change.replica_count;
    for (size_t i = search->fixed; i < search->change.replica_count; i++)
        any |= whatif_row_uses(search->whatif, row, search->change.replicas[i].upstream);
    return any;
}

static bool keeps_budgets(struct search *search) {
    const struct solve_goal *goal = search->goal;
    const struct config *config =
        search->change.config ? search->change.config : whatif_config(search->whatif);
    whatif_result_free(search->result);
    search->has_failed = search->has_failed || !whatif_predict(search->whatif, &search->change,
                                                               search->result, search->error);
    bool is_kept = !search->has_failed;
    for (size_t i = 0; is_kept && i < search->result->row_count; i++) {
        const struct whatif_row *row = &search->result->rows[i];
        if (!concerns(search, row))
            continue;
        is_kept = goal->gate_count || keeps_own_budget(config, row);
        for (size_t j = 0; j < goal->gate_count; j++)
            is_kept &= whatif_gate_passes(&goal->gates[j], row, &(struct error){0});
    }
    return is_kept;
}

static enum solve_answer answer_of(const struct search *search, bool is_found) {
    return search->has_failed ? SOLVE_FAILED : is_found ? SOLVE_FOUND : SOLVE_NONE;
}

/* All grow together until the budgets hold. Then each in turn shrinks as far as they still do. */
enum solve_answer solve_replicas(struct whatif *whatif, const struct whatif_change *change,
                                 struct whatif_replicas *replicas, size_t fixed,
                                 const struct solve_goal *goal, struct whatif_result *result,
                                 struct error *error) {
    struct search search = {whatif, *change, goal, fixed, result, error, false};
    bool is_found = false;
    *result = (struct whatif_result){0};
    for (size_t count = 1; !is_found && count <= CONFIG_REPLICAS_MAX; count *= 2) {
        for (size_t i = fixed; i < change->replica_count; i++)
            replicas[i].count = count;
        is_found = keeps_budgets(&search);
    }
    for (size_t i = fixed; is_found && i < change->replica_count; i++) {
        size_t enough = replicas[i].count;
        for (size_t too_few = 0; too_few + 1 < enough;) {
            replicas[i].count = (too_few + enough) / 2;
            *(keeps_budgets(&search) ? &enough : &too_few) = replicas[i].count;
        }
        replicas[i].count = enough;
    }
    return answer_of(&search, is_found && keeps_budgets(&search));
}

static struct candidate_verdict judge(struct search *search) {
    struct candidate_verdict verdict = {keeps_budgets(search), NAN, 0};
    const struct config *config = search->change.config;
    for (size_t i = 0; i < search->result->row_count; i++) {
        double cost = whatif_figure(search->result->rows[i].predicted, "cost_usd").value;
        verdict.cost_usd = isnan(cost) ? verdict.cost_usd : fmax(verdict.cost_usd, 0) + cost;
    }
    for (size_t i = 0; i < config->upstream_count; i++)
        if (whatif_has_engine(search->whatif, span_of(config->upstreams[i].name)))
            verdict.replicas += config->upstreams[i].replica_count;
    return verdict;
}

/* Costs within a hundredth count as equal, as that is less than a replay can tell. */
static bool is_cheaper(const struct candidate_verdict *one, const struct candidate_verdict *other) {
    double cost = fmax(one->cost_usd, 0), rival = fmax(other->cost_usd, 0);
    bool is_close = fabs(cost - rival) <= rival / 100 && one->replicas != other->replicas;
    return is_close ? one->replicas < other->replicas : cost < rival;
}

enum solve_answer solve_candidates(struct whatif *whatif, const struct whatif_change *change,
                                   struct config *const *configs, size_t count,
                                   const struct solve_goal *goal,
                                   struct candidate_verdict *verdicts, size_t *best,
                                   struct whatif_result *result, struct error *error) {
    struct search search = {whatif, *change, goal, change->replica_count, result, error, false};
    *result = (struct whatif_result){0};
    *best = 0;
    for (size_t i = 0; i < count; i++) {
        search.change.config = configs[i];
        verdicts[i] = judge(&search);
        if (verdicts[i].keeps_budgets &&
            (!verdicts[*best].keeps_budgets || is_cheaper(&verdicts[i], &verdicts[*best])))
            *best = i;
    }
    search.change.config = configs[*best];
    return answer_of(&search,
                     *best + 1 == count ? verdicts[*best].keeps_budgets : keeps_budgets(&search));
}
