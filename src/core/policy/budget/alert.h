/* alert.h: when one watched figure is pending, fires and resolves. Pure: the time is passed in.
 * Times are Unix microseconds, since a state outlives its process. A zeroed state is ok. */
#pragma once
#include "core/config/config.h"

/* The names are stored. */
enum alert_phase { ALERT_OK, ALERT_PENDING, ALERT_FIRING, ALERT_RESOLVED, ALERT_PHASE_COUNT };
extern const char *const alert_phase_names[ALERT_PHASE_COUNT];

/* For how long one that has resolved says so, before it is ok again. */
#define ALERT_RESOLVED_US INT64_C(3600000000)

/* What one window showed. What is not known is NAN. */
struct alert_sample {
    double value, calls;
    double baseline;
};

enum alert_sign { ALERT_NO_EVIDENCE, ALERT_CALM, ALERT_ABOVE, ALERT_BELOW, ALERT_SIGN_COUNT };
extern const char *const alert_sign_names[ALERT_SIGN_COUNT]; /* stored too */

struct alert_verdict {
    enum alert_sign sign;
    double threshold; /* the one that was crossed, else the upper one if there is any */
};

struct alert_verdict alert_weigh(const struct alert *alert, const struct alert_sample *sample);

struct alert_state {
    enum alert_phase phase;
    int64_t since_us;       /* in this phase */
    int64_t began_us;       /* when the threshold was first crossed */
    int64_t quiet_since_us; /* of one that fires: since when it has not been; else 0 */
};

enum alert_news { ALERT_NO_NEWS, ALERT_FIRED, ALERT_ENDED };

/* `last_us` is the time of the step before, or 0. */
enum alert_news alert_step(struct alert_state *state, const struct alert *alert,
                           enum alert_sign sign, int64_t last_us, int64_t now_us);

/* The time between two steps. */
int64_t alert_interval_us(const struct alert *alert);
