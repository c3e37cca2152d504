/* fit.h: finds the simulated engine that behaves as a real one was seen to. Pure, and the
 * same calls give the same result. One thread at a time. It keeps a sample of the calls, so it
 * takes a few megabytes however many there are, and solving takes a bounded time. */
#pragma once
#include "core/engine/engine.h"

/* One request to one replica. Times are nanoseconds, on any one clock. */
struct engine_call {
    int64_t sent_at;
    int64_t first_token_at; /* NONE if the reply came whole, or no token came */
    int64_t ended_at;       /* its last token, or when it was cancelled */
    int64_t input_tokens;   /* with the cached ones */
    int64_t cached_tokens, output_tokens;
    bool cancelled; /* it was load until `ended_at`, and would have taken longer */
    bool
        streamed; /* so that a first token would have been seen; matters only if it was cancelled */
    int64_t priority; /* lower goes first, if the engine is found to heed it */
};

struct engine_fit;

/* NULL without memory. */
struct engine_fit *engine_fit_new(void);
void engine_fit_free(struct engine_fit *fit); /* accepts NULL */

/* Takes every call that one replica got, in order of `sent_at`. */
void engine_fit_add(struct engine_fit *fit, const struct engine_call *given);
/* Ends that replica's calls; those of a like replica may follow. Calls sent after `known_until`
 * were left out, and are taken to be like the others if that fits. NEVER if there were none. */
void engine_fit_end_replica(struct engine_fit *fit, int64_t known_until);

struct engine_fitted {
    /* `max_batch` and `kv_tokens` are NONE unless the calls show them, or they were told. There is
     * no prefix cache: give each sequence its `cached_tokens`. */
    struct engine_options options;
    double delay_ms; /* add it to each call's arrival: the network, and the engine's front end */
    double error;    /* the mean relative error of the sample's times, when replayed */
    int64_t calls;   /* that it was judged on */
    int64_t most_running; /* in the sample; a larger batch is a guess */
};

/* `max_batch` and `kv_tokens` are what the engine tells of itself, or NONE. False if no call was
 * timed, or without memory. */
MUST_USE bool engine_fit_solve(const struct engine_fit *fit, int64_t max_batch, int64_t kv_tokens,
                               struct engine_fitted *fitted);
