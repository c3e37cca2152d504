/* body_to_stream.h: writes a whole reply as the stream that would have carried it. Pure functions.
 */
#pragma once
#include "core/api/api.h"
#include "lib/json/node.h"

/* For a reply without tool calls, on any route but embeddings. Each text comes in one piece.
 * `wants_usage` adds the usage-only chunk to a chat or completions stream. */
void body_to_stream(enum api api, const struct jnode *whole, bool wants_usage, struct buf *out);
