/* prefix.h: helps an upstream's prompt cache: where a prompt begins as others do, and the request
 * members that steer that cache. Pure functions. */
#pragma once
#include "core/api/request.h"

/* Hashes of the prompt's beginning at a few lengths, from all of it down to about a third. The next
 * turn of a conversation shares some with this one. A short prompt has none. */
struct references prefix_marks(enum api api, const struct jnode *body, uint64_t seed);
/* A hash of what stays the same over a workflow's calls, or over one conversation. */
uint64_t prefix_opening(enum api api, const struct jnode *body);

/* Each is absent to leave the request alone. */
struct prefix_hints {
    struct span salt;       /* replaces the caller's cache_salt */
    struct span cache_key;  /* for OpenAI, unless the caller sent one */
    bool marks_breakpoints; /* for Anthropic, unless the caller set any */
};

/* Call it before request_edit, whose additions may start where one of these ends.
 * Returns the EDIT_BITs. */
unsigned prefix_edit(const struct jnode *body, const struct prefix_hints *hints,
                     struct jedit *edit);
