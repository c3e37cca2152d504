#include "call/maximum_use.h"

#include <math.h>

#include "core/policy/budget/budget.h"

enum { SUBREQUEST_PROMPT_TOKENS = 256, VERDICT_TOKENS = 16, THINKING_TOKENS = 1024 };
enum { CHOICES_MAX = 65536 };
#define TOKENS_MAX INT64_C(1000000000)

static int64_t longest(const struct model *model, int64_t cap) {
    return MIN(tighter_limit(cap == NONE ? UNBOUNDED_TOKENS : cap, model->context_tokens),
               TOKENS_MAX);
}

static int64_t cost_of(const struct call *call, const struct model *model, int64_t input,
                       int64_t output) {
    return quota_nanos(call_cost_estimate(call, model, input, output));
}

static int64_t within_budget(const struct call *call, int64_t cost) {
    return isnan(call->budget.max_cost_usd) ? cost
                                            : MIN(cost, quota_nanos(call->budget.max_cost_usd));
}

/* The workflow's instructions, media, stored turns and what hosted tools find are all input. */
static int64_t unseen_input(const struct call *call, const struct model *model) {
    const struct request_facts *facts = &call->request.facts;
    return facts->has_media || (facts->pins.has_id && facts->pins.newest[0]) || facts->hosted_tools
               ? tighter_limit(UNBOUNDED_TOKENS, model->context_tokens)
               : (int64_t)span_of(call->budget.instructions).len / 3;
}

struct estimate maximum_use_of_attempt(const struct call *call, const struct model *model) {
    int64_t input = tighter_limit(call->request.facts.input_tokens, call->budget.max_input_tokens);
    int64_t cap =
        call->compacts /* which takes none */
            ? NONE
            : tighter_limit(call->budget.max_output_tokens, call->request.facts.max_output_tokens);
    cap = tighter_limit(cap, budget_model_limit(model, &call->request.facts));
    int64_t output =
        !call_generates(call)
            ? 0
            : longest(model, cap) * MIN(MAX(call->request.facts.choices, 1), CHOICES_MAX);
    return (struct estimate){
        input, input + MIN(output, TOKENS_MAX), cost_of(call, model, input, 0),
        within_budget(call, cost_of(call, model, input + unseen_input(call, model), output)),
        cost_is_free(&model->price)};
}

/* Otherwise an attempt that is followed by another has written nothing that is billed. */
static bool may_write_twice(const struct call *call) {
    return call->budget.accept || call->budget.resume ||
           call->streams != call->request.facts.stream;
}

struct estimate maximum_use_of_answer(const struct call *call) {
    const struct budget *budget = &call->budget;
    const struct model *named = budget->model_count ? NULL : call_named_model(call);
    size_t count = budget->model_count ? budget->model_count : named != NULL;
    if (call->counting || !count)
        return (struct estimate){.is_free = call->counting};
    struct estimate all = {.input_cost = INT64_MAX, .is_free = true};
    int64_t costliest = 0, costliest_failure = 0;
    for (size_t i = 0; i < count; i++) {
        struct estimate one = maximum_use_of_attempt(call, named ? named : budget->models[i]);
        int64_t failure = may_write_twice(call) ? one.cost : MIN(one.input_cost, one.cost);
        all.input_tokens = one.input_tokens;
        all.tokens = MAX(all.tokens, one.tokens);
        all.input_cost = MIN(all.input_cost, one.input_cost);
        all.is_free &= one.is_free;
        all.cost += failure;
        costliest = MAX(costliest, one.cost - failure);
        costliest_failure = MAX(costliest_failure, failure);
    }
    all.cost = within_budget(call, all.cost + costliest + budget->max_retries * costliest_failure);
    return all;
}

struct estimate maximum_use_of_subrequests(const struct call *call) {
    const struct budget *budget = &call->budget;
    const struct {
        const struct model *model;
        int64_t cap;
    } subrequests[] = {
        {call_needs_difficulty(call) ? budget->classify.model : NULL, VERDICT_TOKENS},
        {budget->context.summarize_with, budget->max_input_tokens},
        {budget->cache.similar.model, 0}};
    struct estimate all = {.is_free = maximum_use_of_answer(call).is_free};
    for (size_t i = 0; i < COUNT(subrequests); i++) {
        const struct model *model = subrequests[i].model;
        if (!model)
            continue;
        all.is_free = false;
        int64_t cap = subrequests[i].cap + (subrequests[i].cap > 0 ? THINKING_TOKENS : 0);
        all.cost +=
            cost_of(call, model, call->request.facts.input_tokens + SUBREQUEST_PROMPT_TOKENS,
                    longest(model, tighter_limit(cap, model->max_output_tokens)));
    }
    all.cost = within_budget(call, all.cost);
    return all;
}
