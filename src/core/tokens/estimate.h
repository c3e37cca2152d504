/* estimate.h: guesses a token count from the script that a text is written in. Pure functions.
 * Guesses are added up in hundredths of a token, so that short pieces don't each round up. */
#pragma once
#include "lib/base/span.h"

enum { ESTIMATE_OF_ASCII = 25 };

/* For ASCII text, of which only the length matters. */
static inline int64_t estimate_ascii(size_t bytes) {
    return (int64_t)bytes * ESTIMATE_OF_ASCII;
}

int64_t estimate_character(uint32_t code_point);
/* For UTF-8 text. */
int64_t estimate_text(struct span text);

static inline int64_t estimate_tokens(int64_t hundredths) {
    return (hundredths + 99) / 100;
}
