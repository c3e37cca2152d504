/* values.h: the JSON values that findings and engines' pages are made of. Pure functions.
 * The caller owns a result, which is NULL without memory. */
#pragma once
#include <jansson.h>

#include "lib/base/buf.h"

/* What is not finite is null. */
json_t *json_rounded(double value, int decimals);
json_t *json_time(int64_t unix_us);
/* Adds the value, which it frees, on one line of ASCII. NULL fails the buffer. */
void json_add_and_free(struct buf *out, json_t *value);
