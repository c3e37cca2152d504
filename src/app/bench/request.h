/* request.h: writes the HTTP request for one call. Pure functions, but for reading the key from
 * the environment. */
#pragma once
#include "app/bench/feed.h"
#include "lib/net/io/origin.h"

struct text_seed {
    uint64_t salt;   /* new for each run, so that none finds the prompts of the last in a cache */
    uint64_t serial; /* of the call within its run */
};

/* A failure shows in the buffers. Returns an estimate of the input tokens. */
int64_t request_write(const struct origin *origin, const struct order *order,
                      struct text_seed text_seed, struct buf *head, struct buf *body);
