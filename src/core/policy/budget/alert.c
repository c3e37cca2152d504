#include "core/policy/budget/alert.h"

#include <math.h>

const char *const alert_phase_names[ALERT_PHASE_COUNT] = {"ok", "pending", "firing", "resolved"};
const char *const alert_sign_names[ALERT_SIGN_COUNT] = {"no_evidence", "calm", "above", "below"};

#define INTERVAL_MIN_US INT64_C(250000)
#define INTERVAL_MAX_US INT64_C(5000000)
#define GAP_FORGIVEN_US INT64_C(60000000)

struct alert_verdict alert_weigh(const struct alert *alert, const struct alert_sample *sample) {
    double above = isnan(alert->above_baseline) ? alert->above
                                                : sample->baseline * (1 + alert->above_baseline);
    double shown = isnan(above) ? alert->below : above;
    if (sample->calls < (double)alert->min_calls || isnan(sample->value) || isnan(shown))
        return (struct alert_verdict){ALERT_NO_EVIDENCE, shown};
    /* A figure that equals its threshold must not cross it by rounding. */
    if (sample->value > above * (1 + 1e-12))
        return (struct alert_verdict){ALERT_ABOVE, above};
    if (sample->value < alert->below * (1 - 1e-12))
        return (struct alert_verdict){ALERT_BELOW, alert->below};
    return (struct alert_verdict){ALERT_CALM, shown};
}

int64_t alert_interval_us(const struct alert *alert) {
    return MIN(MAX(alert->window_ms * 1000 / 30, INTERVAL_MIN_US), INTERVAL_MAX_US);
}

static void enter(struct alert_state *state, enum alert_phase phase, int64_t now_us) {
    state->phase = phase;
    state->since_us = now_us;
    state->quiet_since_us = 0;
}

/* A figure that hovers at its threshold must not send a message at each crossing. And an empty
 * window, as after a restart, says less than a calm one. */
static enum alert_news step_firing(struct alert_state *state, const struct alert *alert,
                                   enum alert_sign sign, int64_t now_us) {
    if (sign >= ALERT_ABOVE) {
        state->quiet_since_us = 0;
        return ALERT_NO_NEWS;
    }
    if (!state->quiet_since_us)
        state->quiet_since_us = now_us;
    if (now_us - state->quiet_since_us < alert->window_ms * 1000 / (sign == ALERT_CALM ? 5 : 1))
        return ALERT_NO_NEWS;
    enter(state, ALERT_RESOLVED, now_us);
    return ALERT_ENDED;
}

enum alert_news alert_step(struct alert_state *state, const struct alert *alert,
                           enum alert_sign sign, int64_t last_us, int64_t now_us) {
    /* Time that no window covered, or a clock that was set back, counts toward no wait. */
    bool was_blind =
        now_us < last_us || now_us - last_us > MAX(alert->window_ms * 1000, GAP_FORGIVEN_US);
    if (was_blind)
        state->quiet_since_us = 0;
    if (state->phase == ALERT_FIRING)
        return step_firing(state, alert, sign, now_us);
    if (sign < ALERT_ABOVE) {
        bool lingers =
            state->phase == ALERT_RESOLVED && now_us - state->since_us < ALERT_RESOLVED_US;
        if (!lingers && (state->phase != ALERT_OK || !state->since_us))
            enter(state, ALERT_OK, now_us);
        return ALERT_NO_NEWS;
    }
    if (state->phase != ALERT_PENDING || was_blind) {
        enter(state, ALERT_PENDING, now_us);
        state->began_us = now_us;
    }
    if (now_us - state->since_us < alert->for_ms * 1000)
        return ALERT_NO_NEWS;
    enter(state, ALERT_FIRING, now_us);
    return ALERT_FIRED;
}
