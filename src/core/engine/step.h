/* step.h: what taking a step and skipping steps share. Private to the engine. */
#pragma once
#include "core/engine/engine.h"

#define SEQUENCE_AT(member) CONTAINER_OF(member, struct sequence, link)

struct step {
    int64_t starts_at;
    int64_t batch, kv;                        /* held by all that run */
    int64_t decoding, context, prompt_tokens; /* its work */
    double prompts, excess_tokens;
};

static inline int64_t context_tokens(const struct sequence *s) {
    return s->prompt_tokens + s->produced * s->streams;
}

static inline void count_work(struct engine *e, const struct work *work) {
    for (int unit = 0; unit < WORK_UNIT_COUNT; unit++)
        e->all_work.of[unit] += work->of[unit];
}

static inline void show_kv_use(struct engine *e, int64_t kv) {
    e->metrics.kv_usage =
        e->options.kv_tokens == NONE ? 0 : (double)kv / (double)e->options.kv_tokens;
}

bool engine_has_room(const struct engine *e, const struct step *step, const struct sequence *s);
/* And starts the next. First and last tokens are always told. */
void engine_end_step(struct engine *e, bool tells_each_token);
