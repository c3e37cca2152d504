/* breaker.h: whether one model on one replica is fit for calls. Pure: the time is passed in, and
 * the caller does the locking. A zeroed breaker is closed. */
#pragma once
#include "core/config/config.h"

enum sign {
    SIGN_BEGAN,     /* it gave first content */
    SIGN_COMPLETED, /* it gave a whole answer */
    SIGN_FAILED,    /* an error, a silence or a lost hedge, before any content */
    SIGN_BROKE,     /* an error or a stall in mid-answer */
};

struct breaker {
    /* Counted apart, or a server that starts every answer and ends none would look healthy. */
    int64_t failures_in_a_row, breaks_in_a_row;
    bool open;
    int64_t opened_at, next_probe_at;
    int64_t busy_until; /* it asked to be left alone until then */
};

void breaker_note(struct breaker *breaker, const struct breaker_settings *settings, enum sign sign,
                  int64_t attempt_started_at, int64_t now);
/* True for one call in each cooldown while it is open. That call is the probe. */
bool breaker_claim_probe(struct breaker *breaker, const struct breaker_settings *settings,
                         int64_t now);
