#include "core/policy/routing/retry.h"

enum {
    FIRST_BACKOFF_MS = 200,
    LAST_BACKOFF_MS = 2000,
    /* Even when the deadline allows more, nobody wants to wait this long for one model. */
    LONGEST_WAIT_MS = 60000,
    LONGEST_WAIT_WITH_CHOICE_MS = 10000,
};

static int64_t pause_for(const struct retry_facts *facts) {
    if (facts->needs_no_pause)
        return 0;
    if (facts->retry_after != NONE) /* a little later, so that refused calls don't return as one */
        return facts->retry_after + (int64_t)(facts->jitter * FIRST_BACKOFF_MS / 4 * NS_PER_MS);
    int64_t most_ms = MIN((int64_t)FIRST_BACKOFF_MS << MIN(facts->retries, 10), LAST_BACKOFF_MS);
    return (int64_t)((1 + facts->jitter) / 2 * (double)(most_ms * NS_PER_MS));
}

int64_t retry_at(const struct budget *budget, const struct retry_facts *facts) {
    int64_t longest_ms = facts->has_other_model ? LONGEST_WAIT_WITH_CHOICE_MS : LONGEST_WAIT_MS;
    if (facts->retries >= budget->max_retries ||
        (!facts->needs_no_pause && facts->retry_after > longest_ms * NS_PER_MS))
        return NEVER;
    int64_t limit_ms =
        tighter_limit(budget->max_total_ms, facts->streams ? budget->max_ttft_ms : NONE);
    int64_t at = facts->now + pause_for(facts);
    return at + MAX(facts->usual_wait, 0) < clock_after_ms(facts->start_time, limit_ms) ? at
                                                                                        : NEVER;
}

static int64_t automatic_start(const struct budget *budget, const struct hedge_facts *facts) {
    bool has_target = facts->streams && budget->max_ttft_ms != NONE;
    int64_t target = (has_target ? budget->max_ttft_ms : budget->max_total_ms) * NS_PER_MS;
    int64_t earliest = target / 10 * 3, latest = target / 10 * 8;
    int64_t offset = has_target ? latest : target / 2;
    if (has_target && facts->usual_wait != NONE && facts->backup_wait != NONE)
        offset = MIN(MAX(target - facts->backup_wait / 2 * 3, earliest), latest);
    /* An attempt that started late still gets its chance. A probe's median is what is in doubt. */
    int64_t chance =
        facts->usual_wait == NONE || facts->is_probe ? earliest : 2 * facts->usual_wait;
    return MAX(facts->start_time + offset, facts->started_at + chance);
}

int64_t hedge_at(const struct budget *budget, const struct hedge_facts *facts) {
    if (budget->backup_after_ms == BACKUP_OFF || budget->class == CLASS_BACKGROUND ||
        facts->high_risk)
        return NEVER;
    int64_t at = budget->backup_after_ms == BACKUP_AUTO
                     ? automatic_start(budget, facts)
                     : clock_after_ms(facts->started_at, budget->backup_after_ms);
    return at < clock_after_ms(facts->start_time, budget->max_total_ms) ? at : NEVER;
}
