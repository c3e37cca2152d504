#include "call/maximum_use.h"

enum { SUBREQUEST_PROMPT_TOKENS = 256, VERDICT_TOKENS = 16, THINKING_TOKENS = 1024 };

struct estimate maximum_use_of_attempt(const struct call *call, const struct model *model) {
    struct terms terms = call_terms(call);
    return terms_most_of_attempt(&terms, model);
}

struct estimate maximum_use_of_answer(const struct call *call) {
    const struct budget *budget = call->budget;
    const struct model *named = budget->model_count ? NULL : call_named_model(call);
    size_t count = budget->model_count ? budget->model_count : named != NULL;
    if (call->counting || !count)
        return (struct estimate){.is_free = call->counting};
    struct terms terms = call_terms(call);
    return terms_most_of_answer(&terms, named ? &named : budget->models, count);
}

struct estimate maximum_use_of_subrequests(const struct call *call) {
    const struct budget *budget = call->budget;
    const struct {
        const struct model *model;
        int64_t cap;
    } subrequests[] = {
        {call_needs_difficulty(call) ? budget->classify.model : NULL, VERDICT_TOKENS},
        {budget->context.summarize_with, budget->max_input_tokens},
        {budget->cache.similar.model, 0}};
    struct terms terms = call_terms(call);
    struct estimate all = {.is_free = maximum_use_of_answer(call).is_free};
    for (size_t i = 0; i < COUNT(subrequests); i++) {
        const struct model *model = subrequests[i].model;
        if (!model)
            continue;
        all.is_free = false;
        int64_t cap = subrequests[i].cap + (subrequests[i].cap > 0 ? THINKING_TOKENS : 0);
        all.cost +=
            terms_cost(&terms, model, call->request.facts.input_tokens + SUBREQUEST_PROMPT_TOKENS,
                       terms_longest(model, tighter_limit(cap, model->max_output_tokens)));
    }
    all.cost = terms_within_cost_limit(&terms, all.cost);
    return all;
}
