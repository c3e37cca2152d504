/* plan.h: all that the simulator will say to one request, settled when it is read, so that the
 * request's body need not be kept. One thread at a time. Owns its buffers. */
#pragma once
#include "app/sim/answer.h"
#include "core/api/api.h"
#include "core/engine/prefix_cache.h"
#include "lib/base/arena.h"
#include "lib/base/error.h"

struct sim_plan_options {
    int64_t output_tokens; /* of a text answer that nothing cuts short */
    int64_t reasoning_tokens;
    uint64_t seed;
};

struct sim_plan {
    enum api api;
    uint64_t id;
    int64_t created;         /* Unix seconds */
    struct span model, tool; /* names, as they stood between JSON quotes */
    bool stream, wants_usage, continuous_usage;
    int64_t choices, priority;
    int64_t input_tokens, longest_input_tokens, cached_tokens;
    struct sim_answer answer;
    int64_t events; /* written so far, where the API numbers them */

    /* For embeddings: one seed for each input. */
    uint64_t *vector_seeds;
    int64_t vector_count, dimensions;
    bool base64;

    struct arena memory;
};

/* Fills in a zeroed plan whose `api` is set. After a failure, free it all the same. */
MUST_USE bool sim_plan_make(struct sim_plan *p, const struct jnode *body,
                            const struct sim_plan_options *options, struct error *error);
/* Hashes the request's prompt, which also seeds the answer. Call it before sim_plan_make. */
struct prefix_chain sim_plan_read_prompt(struct sim_plan *p, const struct jnode *body,
                                         size_t max_blocks);
void sim_plan_free(struct sim_plan *p);

static inline int64_t sim_plan_output_tokens(const struct sim_plan *p) {
    return p->api == API_EMBEDDINGS ? 0 : p->answer.tokens * p->choices;
}
