/* string_scan.h: finds where a JSON string ends, checking it on the way. Pure functions.
 * Private to json/. Prompts are nearly all string, so this is where scanning spends its time. */
#pragma once
#include "base/base.h"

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

/* All that this processor has, the plain one first, so that tests can compare them. */
size_t string_scanners(string_scanner *out[3]);
