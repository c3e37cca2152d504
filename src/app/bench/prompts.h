/* prompts.h: a file of real prompts, held in memory. Loading blocks; one thread at a time.
 * Owns all that it points to. */
#pragma once
#include "app/bench/expect.h"
#include "core/api/api.h"
#include "lib/base/arena.h"

struct prompt {
    struct span text, system; /* either may be absent */
    struct span messages;     /* a JSON array, in place of `text` */
    struct span pacer;        /* a JSON object for the body's member of that name, or absent */
    int64_t max_tokens;       /* or NONE */
    int64_t line;
    struct expect expect;
};

struct prompts {
    struct prompt *items;
    size_t count, capacity;
    uint64_t hash;
    struct arena memory;
};

struct prompts *prompts_load(const char *path, enum api api, struct error *error);
void prompts_free(struct prompts *prompts); /* accepts NULL */
