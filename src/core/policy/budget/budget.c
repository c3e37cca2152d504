#include "core/policy/budget/budget.h"

#include "lib/base/clock.h"

enum { LONGEST_STALL_MS = 120000, SHORTEST_STALL_MS = 2000 };

static void consider(struct limit *first, int64_t at, enum budget_key key) {
    if (at < first->at)
        *first = (struct limit){at, key};
}

struct limit budget_next_limit(const struct budget *budget, const struct progress *progress) {
    struct limit first = {clock_after_ms(progress->start_time, budget->max_total_ms), BUDGET_TOTAL};
    if (progress->streams && !progress->has_content && budget->on_late == LATE_FAIL)
        consider(&first, clock_after_ms(progress->start_time, budget->max_ttft_ms), BUDGET_TTFT);
    /* The deadline would keep the text so far, which a stall that cannot be mended does not. */
    bool waits = budget->stall_is_implied && budget->on_deadline == DEADLINE_TRUNCATE &&
                 !progress->may_resume;
    if (progress->streams && progress->has_content && !progress->may_be_quiet)
        consider(
            &first,
            clock_after_ms(progress->quiet_since, waits ? LONGEST_STALL_MS : budget->max_stall_ms),
            BUDGET_STALL);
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
                          const struct request_facts *facts, bool api_needs_one,
                          bool is_callers_choice) {
    int64_t cap = budget->max_output_tokens;
    bool caller_set_one = facts->max_output_tokens != NONE;
    /* With no cap at all, the model's own limit applies without being asked for. A listed one
     * bounds only pacer's own cap: it may be out of date, and a beta header can lift it. */
    bool caller_knows_best = caller_set_one && model->output_limit_is_listed &&
                             (is_callers_choice || cap == NONE || facts->max_output_tokens <= cap);
    if ((cap != NONE || caller_set_one || api_needs_one) && !caller_knows_best)
        cap = tighter_limit(cap, model->max_output_tokens);
    /* Engines refuse a prompt and cap that overflow the context, and this cap would be pacer's. */
    if (cap != NONE && !caller_set_one && model->context_tokens != NONE &&
        !model->context_is_listed)
        cap = MIN(cap, MAX(model->context_tokens - facts->longest_input_tokens, 1));
    return cap;
}

/* max_stall_ms, or a default that comes before the deadline. */
static int64_t stall_ms(const struct budget *budget) {
    if (budget->max_stall_ms != NONE)
        return budget->max_stall_ms;
    if (budget->resume) /* which needs time for the answer to be made again */
        return MIN(MAX(budget->max_total_ms / 3, 1), LONGEST_STALL_MS);
    return MIN(MAX(budget->max_total_ms / 2, SHORTEST_STALL_MS), LONGEST_STALL_MS);
}

void budget_imply_stall(struct budget *budget) {
    budget->stall_is_implied = budget->max_stall_ms == NONE;
    budget->max_stall_ms = stall_ms(budget);
}

/* Nobody waits for a first token, and an outage is waited out, not papered over. */
void budget_make_background(struct budget *budget) {
    if (budget->job.set)
        overrides_apply(budget->job.set, budget);
    budget->class = CLASS_BACKGROUND;
    budget->on_late = LATE_WAIT;
    budget->max_ttft_ms = budget->max_first_answer_ms = NONE;
    budget->fallback_reply.text = NULL;
    budget->cache.stale_if_error_ms = NONE;
    if (budget->approval.is_required) /* or a call that needs none could get what is withheld */
        budget->cache.ttl_ms = NONE;
}
