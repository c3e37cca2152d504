/* engine.h: a model of a continuously batching engine, in virtual time: no clock, I/O or text.
 * One thread at a time. It borrows a sequence from engine_add until its last token or
 * engine_remove. A step starts when the one before it ended, however late that is noticed. */
#pragma once
#include "core/engine/metrics.h"
#include "core/engine/prefix_cache.h"
#include "core/policy/scheduler/cost_model.h"
#include "lib/base/clock.h"

enum engine_profile {
    PROFILE_H100,
    PROFILE_A100,
    PROFILE_INSTANT,
    PROFILE_RTX4090,
    PROFILE_RTXPRO6000
};

struct engine_options {
    /* Milliseconds: a step's own, and for each prompt token, decoding stream and context token. */
    double step_ms, prompt_token_ms, stream_ms, context_token_ms;
    int64_t max_batch, max_batched_tokens, kv_tokens; /* each may be NONE */
    int64_t prefix_cache_tokens;
    /* In place of the shared step, each sequence keeps to these times on its own. */
    bool scripted;
    double ttft_ms, tpot_ms;
    bool by_priority; /* which orders waiting and preemption, ahead of arrival */
    /* For each prompt, whatever its size, as a CPU engine has. In `struct work` it is a prompt
     * token of the second kind. */
    double prompt_ms;
};

struct engine_options engine_options_for(enum engine_profile profile);

/* Nanoseconds. */
int64_t engine_time_of(const struct engine_options *o, const struct work *work);

struct sequence {
    /* Set by the owner, in an otherwise zeroed one. */
    int64_t arrived_at, prompt_tokens;
    int64_t output_tokens, streams; /* each of the streams gets that many; both at least 1 */
    struct prefix_chain prefix;     /* the engine frees it once it is of no more use */
    int64_t cached_tokens;          /* the engine raises it to what its cache holds of the prefix */
    int64_t priority;               /* lower goes first */
    double prompt_excess; /* its prompt takes this share more than the options say; above -1 */

    int64_t produced; /* tokens so far, for each stream */

    struct link link;
    bool running, admitted_before;
    bool in_step;       /* it gets a token when the current step ends */
    int64_t to_prefill; /* tokens that no step has taken on yet */
    int64_t admitted_at, first_token_at, last_token_at;
};

struct engine {
    struct engine_options options;
    void (*on_token)(struct sequence *sequence); /* must not call the engine */
    struct link waiting, running;                /* each in the order in which it is served */
    struct prefix_cache cache;
    struct sim_metrics metrics;
    bool stepping;
    int64_t step_ends_at;  /* the current step, or else the last one */
    struct work step_work; /* likewise */
    struct work all_work;  /* of every step that has started */
};

/* False without memory; free it all the same. */
MUST_USE bool engine_init(struct engine *e, const struct engine_options *options,
                          void (*on_token)(struct sequence *sequence));
void engine_free(struct engine *e);

void engine_add(struct engine *e, struct sequence *s);
/* Gives up its place at once. Also accepts one that has finished, or was never added. */
void engine_remove(struct engine *e, struct sequence *s);

/* When engine_advance has something to do, or NEVER. */
int64_t engine_due(const struct engine *e);
/* Ends the current step, if there is one, and starts the next. */
void engine_advance(struct engine *e);

/* For an owner that needs only first and last tokens, at a cost that does not grow with the rest.
 * The first gives when one may next come, if nothing is added or removed; or NEVER. The second ends
 * every step that is due by `now`, calls on_token only for those, and times few gaps in `metrics`.
 */
int64_t engine_next_event(const struct engine *e);
void engine_run_until(struct engine *e, int64_t now);

/* As engine_due and engine_advance, for one sequence of a scripted engine, whose own engine_due
 * is always NEVER. */
int64_t engine_sequence_due(const struct engine *e, const struct sequence *s);
void engine_sequence_advance(struct engine *e, struct sequence *s);
