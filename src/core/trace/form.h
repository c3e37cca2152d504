/* form.h: a trace and its fields as text, for people and programs. Pure functions. */
#pragma once
#include "core/trace/field.h"

/* One JSON object, with no newline. */
void form_add_trace(struct buf *out, const struct trace *trace);
/* A field of `owner` as a JSON value. */
void form_add_json(struct buf *out, const struct field *field, const void *owner);
/* The same without quotes or escapes. A list has commas between its words, and attempts are a
 * count. For null it adds nothing, and returns false. */
bool form_add_plain(struct buf *out, const struct field *field, const void *owner);

/* A JSON string that is safe in a terminal too. A stray byte becomes U+FFFD. */
void form_add_string(struct buf *out, struct span text);
void form_add_string_or_null(struct buf *out, struct span text); /* null if it is absent */
/* Rounded to that many decimals and to 12 digits, with no exponent or trailing zero.
 * What is not finite is "null". */
void form_add_decimal(struct buf *out, double value, int decimals);
