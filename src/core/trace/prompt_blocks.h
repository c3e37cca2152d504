/* prompt_blocks.h: a traced prompt as a row of blocks, for whoever must know which calls share a
 * prefix. Pure functions. */
#pragma once
#include "core/api/prompt_marks.h"
#include "core/trace/trace.h"

/* Prompts with an equal id are equal up to the block's end, whoever their tenants are. */
struct prompt_block {
    uint64_t id;
    int64_t end_tokens;
};

/* Spreads `input_tokens` evenly over the prompt's bytes. Returns how many blocks there are: none
 * for a short prompt, or for one that was never sent. */
size_t prompt_blocks_of(const struct trace *trace, int64_t input_tokens,
                        struct prompt_block out[PROMPT_MARKS_MAX]);
