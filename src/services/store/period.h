/* period.h: turns "since", "from" and "to", as a user wrote them, into a period. Any thread. */
#pragma once
#include "services/store/schema.h"

struct period_words {
    const char *since, *from, *to; /* each may be NULL */
    const char *prefix;            /* before their names in an error: "--" or "" */
};

/* Where the words give no start, the period is `default_length_us` long, or has no start if that is
 * NONE. */
MUST_USE bool period_choose(const struct period_words *words, int64_t default_length_us,
                            struct period *period, struct error *error);
