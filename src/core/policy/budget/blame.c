#include "core/policy/budget/blame.h"

/* After a rate limit that names no time, hedges keep away for this long. */
enum { BUSY_MS = 1000, LONGEST_BUSY_MS = 60000 };

bool blame_is_callers(enum error_class class, const struct model *model, bool refers_to_state) {
    switch (class) {
    case ERROR_CALLER:
    case ERROR_POLICY:
    case ERROR_TOO_LONG:
        return true;
    case ERROR_AUTH:
    case ERROR_QUOTA:
        return model->upstream->forward_auth;
    case ERROR_NOT_FOUND:
        return !model->name || refers_to_state;
    default:
        return false;
    }
}

/* A silence counts only if the model had a fair share of the workflow's own limit: the caller may
 * have spent the rest, or have asked for less. */
static bool had_its_chance(const struct blame_facts *facts) {
    const struct budget *budget = facts->budget;
    int64_t limit_ms =
        facts->workflow_total_ms == NONE ? budget->max_total_ms : facts->workflow_total_ms;
    limit_ms = tighter_limit(limit_ms, budget->max_attempt_ms);
    limit_ms = tighter_limit(limit_ms, facts->streams ? budget->max_ttft_ms : NONE);
    return 2 * facts->duration >= limit_ms * NS_PER_MS;
}

/* A caller's tight deadline brings a hedge forward, unless the model's own median holds it back. */
static bool was_hedged_fairly(const struct blame_facts *facts) {
    return facts->workflow_total_ms == NONE || facts->has_usual_wait || had_its_chance(facts);
}

bool blame_is_models(const struct blame_facts *facts) {
    switch (facts->outcome) {
    case OUTCOME_UNREACHABLE:
    case OUTCOME_STALLED:
        return true;
    case OUTCOME_BROKEN:
        return !facts->met_idle_close && !facts->is_resuming;
    case OUTCOME_REFUSED:
        /* A forwarded key has its own rate limit, and bulk work is meant to run up to pacer's.
         * A 413 is about the size of one request. */
        if (facts->class == ERROR_RATE_LIMIT)
            return !facts->model->upstream->forward_auth && facts->status != 413 &&
                   facts->budget->class != CLASS_BACKGROUND;
        return facts->class != ERROR_UNKNOWN && facts->class != ERROR_EDIT &&
               !blame_is_callers(facts->class, facts->model, facts->refers_to_state);
    case OUTCOME_TIMEOUT:
        return !facts->has_content && had_its_chance(facts);
    case OUTCOME_LOST:
        return facts->was_overtaken && was_hedged_fairly(facts);
    default:
        return false;
    }
}

int64_t blame_busy_ms(const struct blame_facts *facts) {
    return facts->class == ERROR_RATE_LIMIT || facts->retry_after_ms != NONE
               ? MIN(MAX(facts->retry_after_ms, BUSY_MS), LONGEST_BUSY_MS)
               : NONE;
}
