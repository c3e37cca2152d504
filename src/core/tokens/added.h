/* added.h: a tokenizer's added tokens, which are found in a text before it is split.
 * Private to tokens/. Owns its table. One thread fills it; then any may search it. */
#pragma once
#include "core/tokens/lexicon.h"

enum { ADDED_LEN_MAX = 256 };
enum { ADDED_STRIPS_LEFT = 1, ADDED_STRIPS_RIGHT = 2 };

struct added {
    struct lexicon tokens; /* to their ADDED_STRIPS bits; the owner sizes and frees it */
    size_t longest;
    bool first_bytes[256], lengths[ADDED_LEN_MAX + 1];
};

MUST_USE bool added_put(struct added *added, struct span token, int strips);
/* The first one in a UTF-8 text, the longest of those that start there, with the spaces that it
 * swallows. Absent if there is none. */
struct span added_find(const struct added *added, struct span text);
