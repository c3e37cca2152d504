/* fate.h: what a model would do with one attempt. Where the call was sent there at about that time,
 * it does what it did. Otherwise an attempt is drawn from the recorded ones: from those close in
 * time, if the model changed over time. One thread at a time. Times are nanoseconds. */
#pragma once
#include "features/whatif/history.h"

/* The attempts around the replay's present at one lane of a source, in order of time. */
struct timeline {
    struct observation *seen;
    size_t count;
};

/* Zeroed, it is empty. Owns its lists. */
struct timelines {
    struct timeline *lanes[SOURCES_MAX];
};

/* They must come roughly in order, and ahead of the replay. False without memory. */
MUST_USE bool timelines_add(struct timelines *timelines, const struct observation *seen);
void timelines_free(struct timelines *timelines);

struct fate_query {
    const struct source *source;
    const struct observation *own; /* the call's next attempt there; or NULL */
    int64_t call_id;               /* whose attempts are not drawn; or NONE */
    size_t replica;
    int64_t now;
    int64_t input, output; /* tokens to compute, and to write */
    bool streams;
    size_t run; /* which replay it is */
};

struct fate {
    enum outcome outcome; /* with OUTCOME_STALLED it never ends */
    enum error_class class;
    int status;
    int64_t retry_after_ms;
    int64_t fails_after; /* before any token; or NONE */
    int64_t tokens;      /* that it writes */
    int64_t wait, pause; /* before the first token, and after the last */
    double pace;
    bool is_own, is_guess, met_idle_close;
};

struct fate fate_draw(const struct timelines *timelines, const struct fate_query *query,
                      struct random *random);
