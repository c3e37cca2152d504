#include "services/runtime/terms.h"

#include <math.h>

#include "core/policy/budget/budget.h"
#include "services/upstream/provider.h"

enum { CHOICES_MAX = 65536 };
#define TOKENS_MAX INT64_C(1000000000)

struct purchase terms_purchase(const struct terms *terms, const struct model *model) {
    struct purchase purchase = {.extras = terms->facts->extras, .unix_s = terms->unix_s};
    purchase.extras.marks_cache |=
        terms->budget->prompt_cache == PROMPT_CACHE_AUTO && provider_takes_cache_marks(model);
    return purchase;
}

int64_t terms_cost(const struct terms *terms, const struct model *model, int64_t input,
                   int64_t output) {
    struct purchase purchase = terms_purchase(terms, model);
    return quota_nanos(
        cost_estimate(&model->price, &purchase.extras, purchase.unix_s, input, output));
}

int64_t terms_longest(const struct model *model, int64_t cap) {
    return MIN(tighter_limit(cap == NONE ? UNBOUNDED_TOKENS : cap, model->context_tokens),
               TOKENS_MAX);
}

int64_t terms_within_cost_limit(const struct terms *terms, int64_t cost) {
    double limit_usd = terms->budget->max_cost_usd;
    return isnan(limit_usd) ? cost : MIN(cost, quota_nanos(limit_usd));
}

/* The workflow's instructions, media, stored turns and what hosted tools find are all input. */
static int64_t unseen_input(const struct terms *terms, const struct model *model) {
    const struct request_facts *facts = terms->facts;
    return facts->has_media || (facts->pins.has_id && facts->pins.newest[0]) || facts->hosted_tools
               ? tighter_limit(UNBOUNDED_TOKENS, model->context_tokens)
               : (int64_t)span_of(terms->budget->instructions).len / 3;
}

struct estimate terms_most_of_attempt(const struct terms *terms, const struct model *model) {
    const struct request_facts *facts = terms->facts;
    int64_t input = tighter_limit(facts->input_tokens, terms->budget->max_input_tokens);
    int64_t cap = terms->compacts
                      ? NONE
                      : tighter_limit(terms->budget->max_output_tokens, facts->max_output_tokens);
    cap = tighter_limit(cap, budget_model_limit(model, facts));
    int64_t output =
        terms->generates ? terms_longest(model, cap) * MIN(MAX(facts->choices, 1), CHOICES_MAX) : 0;
    int64_t cost = terms_cost(terms, model, input + unseen_input(terms, model), output);
    return (struct estimate){input, input + MIN(output, TOKENS_MAX),
                             terms_cost(terms, model, input, 0),
                             terms_within_cost_limit(terms, cost), cost_is_free(&model->price)};
}

/* Otherwise an attempt that is followed by another has written nothing that is billed. */
static bool may_write_twice(const struct terms *terms) {
    return terms->budget->accept || terms->budget->resume || terms->streams != terms->facts->stream;
}

struct estimate terms_most_of_answer(const struct terms *terms, const struct model *const *models,
                                     size_t count) {
    struct estimate all = {.input_cost = INT64_MAX, .is_free = true};
    int64_t largest = 0, largest_failure = 0;
    for (size_t i = 0; i < count; i++) {
        struct estimate one = terms_most_of_attempt(terms, models[i]);
        int64_t failure = may_write_twice(terms) ? one.cost : MIN(one.input_cost, one.cost);
        all.input_tokens = one.input_tokens;
        all.tokens = MAX(all.tokens, one.tokens);
        all.input_cost = MIN(all.input_cost, one.input_cost);
        all.is_free &= one.is_free;
        all.cost += failure;
        largest = MAX(largest, one.cost - failure);
        largest_failure = MAX(largest_failure, failure);
    }
    all.cost += largest + terms->budget->max_retries * largest_failure;
    all.cost = terms_within_cost_limit(terms, all.cost);
    return all;
}

bool terms_afford(const struct terms *terms, const struct model *model,
                  const struct remaining_cost *remaining, int64_t highest_cap, int64_t *cap,
                  struct max_cost *max_cost) {
    const struct request_facts *facts = terms->facts;
    int64_t wanted = tighter_limit(tighter_limit(*cap, budget_model_limit(model, facts)),
                                   facts->max_output_tokens);
    /* The model may write more than is listed, so the money holds only if that cap is sent. */
    bool rests_on_list = model->output_limit_is_listed && wanted != NONE && *cap == NONE &&
                         facts->max_output_tokens == NONE;
    /* Some list their whole context, which the prompt shares. Its estimate may be a quarter low. */
    int64_t room = model->context_tokens - facts->input_tokens - facts->input_tokens / 4;
    if (rests_on_list && room > 0 && wanted >= model->context_tokens)
        wanted = room;
    if (wanted == NONE && highest_cap != NONE) {
        wanted = tighter_limit(UNBOUNDED_TOKENS, model->context_tokens);
        highest_cap = tighter_limit(highest_cap, room > 0 ? room : NONE);
    } else {
        highest_cap = NONE;
    }
    struct purchase purchase = terms_purchase(terms, model);
    purchase.input_tokens = facts->input_tokens;
    purchase.choices = terms->generates ? facts->choices : 0;
    purchase.cap = wanted;
    if (!cost_fit(remaining, &model->price, &purchase, max_cost))
        return false;
    if (purchase.cap != wanted || (rests_on_list && max_cost->output_usd > 0))
        *cap = tighter_limit(purchase.cap, highest_cap);
    return true;
}

static int64_t ns_of(int64_t ms) {
    return ms == NONE ? NONE : ms * NS_PER_MS;
}

void terms_describe_entry(const struct terms *terms, int64_t start_time,
                          struct queue_entry *entry) {
    const struct budget *budget = terms->budget;
    entry->class = budget->class;
    entry->deadline = clock_after_ms(start_time, budget->max_total_ms);
    entry->input_tokens = terms->facts->input_tokens;
    entry->output_cap =
        terms->generates ? tighter_limit(budget->max_output_tokens, terms->facts->max_output_tokens)
                         : 0;
    entry->ttft_target = ns_of(budget->max_ttft_ms);
    entry->tpot_target = ns_of(budget->max_tpot_ms);
    entry->streams = terms->streams;
    entry->fails_late = terms->streams && budget->on_late == LATE_FAIL;
}

/* The catalogue may be out of date, so the provider is asked unless another model has room. */
bool terms_has_room(const struct terms *terms, const struct model *model, model_test *may_serve,
                    const void *context) {
    int64_t input = terms->facts->longest_input_tokens;
    if (model->context_tokens == NONE || input <= model->context_tokens)
        return true;
    for (size_t i = 0; i < terms->budget->model_count; i++) {
        const struct model *other = terms->budget->models[i];
        if (other->context_tokens != NONE && input <= other->context_tokens &&
            may_serve(context, other))
            return false;
    }
    return model->context_is_listed;
}
