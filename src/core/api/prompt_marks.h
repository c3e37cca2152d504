/* prompt_marks.h: all that a trace keeps of a prompt: short keyed hashes, which show where it
 * begins as others do. Pure functions. The marks are stored, so their spacing must never change. */
#pragma once
#include "core/api/request.h"
#include "lib/base/digest.h"

enum { PROMPT_MARKS_MAX = 64, PROMPT_MARK_SIZE = 2, PROMPT_MARK_STEP = 256 };

struct prompt_marks {
    int64_t bytes; /* of the tools, the system prompt and the turns, as the caller spelled them */
    size_t count;
    char hashes[PROMPT_MARKS_MAX * PROMPT_MARK_SIZE]; /* each of the prompt up to its mark */
    bool has_long_system;
    uint32_t system_head, system_tail; /* of its first and last bytes */
};

/* The offset of the mark after the one at `offset`. Start from 0. */
static inline int64_t prompt_mark_after(int64_t offset) {
    return offset + MAX(offset / 8, (int64_t)PROMPT_MARK_STEP);
}

/* `marks` must start as zero. */
void prompt_marks_take(enum api api, const struct jnode *body, const struct digest *key,
                       struct prompt_marks *marks);
