#include "services/runtime/run_needs.h"
#include "services/runs/run_link.h"

#include <math.h>

/* Its input, and the shortest answer that is of any use. NAN without a price. */
static double least_cost(const struct terms *terms, const struct model *model,
                         const struct estimate *most) {
    struct purchase purchase = terms_purchase(terms, model);
    int64_t output = COST_USEFUL_TOKENS * MIN(MAX(terms->facts->choices, 1), INT32_MAX);
    return cost_estimate(&model->price, &purchase.extras, purchase.unix_s, most->input_tokens,
                         MIN(output, most->tokens - most->input_tokens));
}

void run_needs_cover(const struct terms *terms, const struct model *const *models, size_t count,
                     int64_t other_nanos, struct run_part *part, struct run_ask *ask) {
    const struct budget *budget = terms->budget;
    double least = NAN; /* fmin passes over a model without a price */
    int64_t attempt = 0;
    for (size_t i = 0; i < count; i++) {
        struct estimate most = terms_most_of_attempt(terms, models[i]);
        least = fmin(least, least_cost(terms, models[i], &most));
        attempt = MAX(attempt, most.cost);
    }
    double most = (double)(attempt + other_nanos) / NANOS_PER_USD;
    ask->least_usd = fmin(ask->least_usd, isnan(least) ? 0 : least);
    ask->needed_usd = fmax(ask->needed_usd, fmin(most, budget->max_cost_usd));
    /* Enough for a retry or a hedge. */
    part->cost_usd = fmax(part->cost_usd, fmin(2 * most, budget->max_cost_usd));
    part->duration_us = MAX(part->duration_us, budget->max_total_ms * 1000 - part->app_us);
}

bool run_needs_log(struct run_log *log, const struct workflow *workflow, struct span name,
                   struct run_part part) {
    struct buf owner = buf_with_limit(RUN_RECORD_MAX), bytes = buf_with_limit(RUN_RECORD_MAX);
    struct run_entry *entry;
    run_link_encode_owner(workflow, name, SPAN_NONE, SPAN_NONE, &owner);
    part.owner = buf_span(&owner);
    run_part_encode(&part, &bytes);
    bool is_whole = !owner.failed && !bytes.failed;
    if (is_whole)
        run_log_take(log, buf_span(&bytes), &entry);
    buf_free(&owner);
    buf_free(&bytes);
    return is_whole;
}
