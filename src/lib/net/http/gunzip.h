/* gunzip.h: decodes one gzip body, piece by piece, in bounded steps. One thread at a time.
 * Owns a copy of the input that it has not decoded yet. */
#pragma once
#include <sys/types.h>

#include "lib/base/span.h"

struct gunzip;

struct gunzip *gunzip_new(void);
/* Take all the output before adding more. False without memory. */
MUST_USE bool gunzip_add(struct gunzip *g, struct span compressed);
/* The number of bytes decoded: 0 when more input is needed, negative if the data is damaged. */
ssize_t gunzip_take(struct gunzip *g, char *into, size_t room);
/* Whether the input so far ends where a gzip body may end. */
bool gunzip_is_whole(const struct gunzip *g);
void gunzip_free(struct gunzip *g); /* accepts NULL */
