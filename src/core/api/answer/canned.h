/* canned.h: writes a fixed text as if a model had answered with it. Pure functions. */
#pragma once
#include "core/api/api.h"
#include "lib/base/buf.h"

/* A codec's patterns, in which ' stands for ", $i for the id, $m for the model, $c for the time and
 * $t for the text. A stream is the last three; its `usage` is only on request, and may be NULL. */
struct canned {
    const char *whole, *stream, *usage, *end;
};
#define CANNED_EVENT(type, rest) "event: " type "\ndata: {'type':'" type "'" rest "}\n\n"

/* Adds a whole body, or a whole stream of events, that used no tokens. For an API that
 * generates. The spans are plain text; `id` gets the API's prefix, such as "chatcmpl-". */
void canned_write(enum api api, bool stream, bool wants_usage, struct span model, struct span id,
                  int64_t unix_s, struct span text, struct buf *out);
