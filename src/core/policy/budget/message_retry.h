/* message_retry.h: when a stored webhook message is tried again. Pure functions.
 * Each gives the wait, or NONE to give the message up. */
#pragma once
#include "lib/base/base.h"

struct failed_try {
    int64_t tries;          /* with this one */
    int status;             /* 0 without an answer */
    int64_t retry_after_ms; /* as asked, if above 0 */
};

/* For about four hours. `jitter` is in [0, 1). */
int64_t message_retry_ms(const struct failed_try *try, double jitter);
/* For one that holds up those behind it: soon, and for as long as the failure may pass. */
int64_t ordered_message_retry_ms(const struct failed_try *try);
