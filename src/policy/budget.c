#include "policy/budget.h"

#include "base/clock.h"

static void consider(struct limit *first, int64_t at, enum budget_key key) {
    if (at < first->at)
        *first = (struct limit){at, key};
}

struct limit budget_next_limit(const struct budget *budget, const struct progress *progress) {
    struct limit first = {clock_after_ms(progress->zero, budget->max_total_ms), BUDGET_TOTAL};
    if (progress->streams && !progress->has_content && budget->on_late == LATE_FAIL)
        consider(&first, clock_after_ms(progress->zero, budget->max_ttft_ms), BUDGET_TTFT);
    if (progress->streams && progress->has_content && !progress->may_be_quiet)
        consider(&first, clock_after_ms(progress->quiet_since, budget->max_stall_ms), BUDGET_STALL);
    if (progress->held_since)
        consider(&first, clock_after_ms(progress->held_since, budget->max_attempt_ms),
                 BUDGET_ATTEMPT);
    return first;
}

/* What never came is late once the call has waited past the target. */
static bool is_late(int64_t came_us, int64_t total_us, int64_t target_ms) {
    return target_ms != NONE && (came_us != NONE ? came_us : total_us) > target_ms * 1000;
}

unsigned budget_missed_targets(const struct budget *budget, const struct trace *trace) {
    unsigned missed = 0;
    if (!trace->upstream_stream)
        return missed;
    if (is_late(trace->ttft_us, trace->total_us, budget->max_ttft_ms))
        missed |= BUDGET_BIT(BUDGET_TTFT);
    if (is_late(trace->first_answer_us, trace->total_us, budget->max_first_answer_ms))
        missed |= BUDGET_BIT(BUDGET_FIRST_ANSWER);
    if (budget->max_tpot_ms != NONE && trace->tpot_ns > budget->max_tpot_ms * NS_PER_MS)
        missed |= BUDGET_BIT(BUDGET_TPOT);
    return missed;
}

int64_t budget_output_cap(const struct budget *budget, const struct model *model,
                          const struct request_facts *facts, bool api_needs_one) {
    int64_t cap = budget->max_output_tokens;
    bool caller_set_one = facts->max_output_tokens != NONE;
    /* With no cap at all, the model's own limit applies without being asked for. */
    if (cap != NONE || caller_set_one || api_needs_one)
        cap = tighter_limit(cap, model->max_output_tokens);
    /* Engines refuse a prompt and cap that overflow the context, and this cap would be pacer's. */
    if (cap != NONE && !caller_set_one && model->context_tokens != NONE)
        cap = MIN(cap, MAX(model->context_tokens - facts->longest_input_tokens, 1));
    return cap;
}
