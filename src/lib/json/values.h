/* values.h: makes and writes Jansson's values. Pure functions.
 * The caller owns a result, which is NULL without memory. */
#pragma once
#include <jansson.h>

#include "lib/base/buf.h"

/* In these three, what is not finite, or is NONE, is null. */
json_t *json_real_or_null(double value);
json_t *json_integer_or_null(int64_t value);
json_t *json_rounded(double value, int decimals);
json_t *json_time(int64_t unix_us);
/* With Jansson's `flags`, and numbers of up to 12 digits. NULL fails the buffer. */
void json_add(struct buf *out, const json_t *value, size_t flags);
/* Adds the value, which it frees, on one line of ASCII. */
void json_add_and_free(struct buf *out, json_t *value);
