/* cache_entry.h: one kept answer, or other bytes worth keeping. Any thread.
 * Immutable, and counted. It owns copies of all that it points to. */
#pragma once
#include "lib/base/digest.h"

struct recording {
    _Atomic int references;
    int64_t made_at, kept_until;
    double cost_usd;                 /* what making it cost, or NAN */
    struct span model, served_model; /* either may be absent */
    struct span content_type;        /* of a memo */
    struct span body;
    /* What its headers said. The last two count only if it `was_packed`. */
    unsigned degraded;
    bool was_packed;
    int64_t trimmed_tokens;
    struct span context_dropped;
    struct digest request; /* see struct claim */
    /* With a vector, it can be found among the others of its family. */
    struct digest family;
    const float *vector;
    size_t dimensions;
};

/* A copy of `parts`, with one reference. NULL without memory. */
struct recording *recording_new(const struct recording *parts);
struct recording *recording_hold(struct recording *recording);
void recording_release(struct recording *recording); /* accepts NULL */
size_t recording_size(const struct recording *recording);
