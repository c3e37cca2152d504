/* canned.h: writes a fixed text as if a model had answered with it. Pure functions. */
#pragma once
#include "core/api/api.h"
#include "lib/base/buf.h"

/* Adds a whole body, or a whole stream of events, that used no tokens. For any route but
 * embeddings. The spans are plain text; `id` gets the route's prefix, such as "chatcmpl-".
 * `wants_usage` adds the usage-only chunk to a chat or completions stream. */
void canned_write(enum api api, bool stream, bool wants_usage, struct span model, struct span id,
                  int64_t unix_s, struct span text, struct buf *out);
