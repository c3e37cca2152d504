/* words.h: synthetic prompts, made of words that each count as one token in pacer's estimate and
 * in common tokenizers. Pure functions. The text needs no escaping in JSON. */
#pragma once
#include "app/bench/plan.h"

enum { WORDS_OF_SERIAL = 4 }; /* that make a text unique */

/* The same seed gives the same words. */
void words_add(struct buf *out, enum language language, int64_t count, uint64_t seed);
/* Likewise, but the first words spell out `serial`, so that no two prompts start alike. */
void words_add_unique(struct buf *out, enum language language, int64_t count, uint64_t serial);
