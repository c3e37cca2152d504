/* alert_states.h: the states of one alert's groups, and the step that they all take together.
 * Pure functions. The list owns its cases, and each case its labels.
 * Stored as a JSON array of {labels, state, sign, since_us, began_us, quiet_since_us, value,
 * threshold, baseline, calls}, where `labels` is an object as text. Readers pass over other
 * members. */
#pragma once
#include <jansson.h>

#include "core/policy/budget/alert.h"

/* Past it, groups that are calm make room for those that are not. */
enum { ALERT_CASES_MAX = 200 };

struct alert_case {
    char *labels;
    struct alert_state state;
    struct alert_sample sample;
    struct alert_verdict verdict;
    enum alert_news news; /* of the last step; not stored */
};

struct alert_cases {
    struct alert_case all[ALERT_CASES_MAX];
    size_t count;
    size_t left_out; /* groups past their threshold that found no room */
};

/* Empty text is an empty list. False if it is damaged, or without memory. Free it either way. */
MUST_USE bool alert_cases_decode(struct alert_cases *cases, struct span text);
/* The caller frees the text. NULL without memory. */
char *alert_cases_encode(const struct alert_cases *cases);
void alert_cases_free(struct alert_cases *cases);

/* As alert_metric.h measures them. `baseline` may be NULL. */
struct alert_figures {
    json_t *window, *baseline;
    double of_nothing;
};

/* False without memory. */
MUST_USE bool alert_cases_step(struct alert_cases *cases, const struct alert *alert,
                               const struct alert_figures *figures, int64_t last_us,
                               int64_t now_us);

/* As GET /pacer/alerts and the webhooks show it; without a case, an alert with nothing to show but
 * `state`. The caller owns the result, which is NULL without memory. */
json_t *alert_case_json(const struct alert *alert, const struct alert_case *one, const char *state);
