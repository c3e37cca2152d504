#include "core/config/alert_warnings.h"

#include <inttypes.h>
#include <math.h>

#define DOUBT(doubt, ...) (error_format((doubt), __VA_ARGS__), true)

bool alert_watches(const struct alert *alert, struct span workflow) {
    const struct name_list *list = &alert->workflows;
    return list->count == 0 || span_index(workflow, list->names, list->count) != NONE;
}

static bool is_among(const char *metric, const char *const *names, size_t count) {
    struct span name = span_of(metric);
    if (span_starts(name, "feature."))
        span_cut(&name, '.');
    return span_index(name, names, count) != NONE;
}

bool metric_is_share(const char *metric) {
    static const char *const shares[] = {
        "attainment",   "accuracy",       "error_rate",   "timeout_rate", "retry_rate",
        "limited_rate", "cache_hit_rate", "refusal_rate", "cut_rate",     "wasted_token_share"};
    return is_among(metric, shares, COUNT(shares));
}

static bool has_error_budget(const struct workflow *workflow) {
    bool has = workflow->budget.error_budget > 0;
    for (size_t i = 0; i < workflow->rule_count; i++)
        has |= workflow->rules[i].set.values.error_budget > 0;
    return has;
}

static bool misses_workflows(const struct config *config, const struct alert *alert,
                             struct error *doubt) {
    static const char *const burns[] = {"burn_rate"};
    bool can_burn = false;
    for (const struct workflow *w = config->workflows;
         w < config->workflows + config->workflow_count; w++) {
        if (!alert_watches(alert, span_of(w->name)))
            continue;
        can_burn |= has_error_budget(w);
        if (strcmp(alert->metric, "timeout_rate") == 0 && w->sets_deadline &&
            w->budget.max_total_ms >= alert->window_ms)
            return DOUBT(doubt,
                         "a call of workflow \"%s\" has left the window by the time it reaches "
                         "max_total_ms (%" PRId64 "); make the window longer",
                         w->name, w->budget.max_total_ms);
    }
    return is_among(alert->metric, burns, COUNT(burns)) && !can_burn &&
           DOUBT(doubt, "it can never fire, as no workflow that it watches has an error_budget");
}

bool alert_is_doubtful(const struct config *config, const struct alert *alert,
                       struct error *doubt) {
    static const char *const volumes[] = {"calls", "runs", "offered", "arrival_rate",
                                          "completed_rate"};
    if (metric_is_share(alert->metric) && (alert->above >= 1 || alert->below > 1))
        return DOUBT(doubt, "%s is a share, from 0 to 1; write %g%% if that is what you mean",
                     alert->metric, alert->above >= 1 ? alert->above : alert->below);
    if (alert->above < alert->below)
        return DOUBT(doubt, "it always fires, as every value is above %g or below %g", alert->above,
                     alert->below);
    if (!isnan(alert->below) && alert->min_calls > 0 &&
        is_among(alert->metric, volumes, COUNT(volumes)))
        return DOUBT(doubt, "it cannot fire when the calls stop altogether; set min_calls: 0");
    return misses_workflows(config, alert, doubt);
}
