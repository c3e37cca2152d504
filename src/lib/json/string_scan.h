/* string_scan.h: finds where a JSON string ends, checking it on the way. Pure functions.
 * Private to json/. Prompts are nearly all string, so this is where scanning spends its time. */
#pragma once
#include "lib/base/base.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

enum {
    STRING_ESCAPED = 1, /* it has a backslash */
    STRING_CODED = 4,   /* it has a \u escape */
    STRING_WIDE = 2,    /* it has a byte beyond ASCII, or a \u escape */
};

/* `at` is just past the opening quote. Returns the closing quote; else the byte that is wrong,
 * which is never a quote, or `end`. Adds to `*traits`. */
typedef const char *string_scanner(const char *at, const char *end, unsigned *traits);

/* The fastest that this processor has. */
string_scanner string_scan;

/* The closing quote of a short string of plain ASCII, as keys are; else NULL. It saves them a call.
 */
ALWAYS_INLINE const char *string_scan_short(const char *at, const char *end) {
#if defined(__SSE2__)
    for (int block = 0; block < 2 && end - at >= 16; block++, at += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(const void *)at);
        __m128i special = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                       _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
        /* As signed numbers, bytes beyond ASCII are below a space too. */
        int stops =
            _mm_movemask_epi8(_mm_or_si128(special, _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '))));
        if (stops)
            return at[__builtin_ctz(stops)] == '"' ? at + __builtin_ctz(stops) : NULL;
    }
#endif
    (void)at, (void)end;
    return NULL;
}

enum { STRING_SCANNERS_MAX = 3 };
/* All that this processor has, the plain one first, so that tests can compare them. */
size_t string_scanners(string_scanner *out[STRING_SCANNERS_MAX]);
