/* document.h: a few conveniences over Jansson, in which what is not known is null and NAN.
 * One thread at a time. The caller owns each value that is returned. */
#pragma once
#include <jansson.h>

#include "lib/base/buf.h"

/* Bytes that are not UTF-8 become escapes. Absent text is null. */
json_t *document_text(struct span text);
json_t *document_number(double number);
void document_set_number(json_t *object, const char *name, double number);
/* Follows a path such as "ttft_ms.p95". The result is borrowed, and NULL if there is none. */
const json_t *document_at(const json_t *object, const char *path);
double document_number_at(const json_t *object, const char *path);
/* "" if there is no such string. */
const char *document_text_at(const json_t *object, const char *path);
/* `indent` is 0 for one line. */
void document_write(struct buf *out, const json_t *value, int indent);
