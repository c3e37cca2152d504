/* limit_headers.h: tells a caller what is left of its limits. Loop thread only. */
#pragma once
#include "call/call.h"

/* Adds the header lines that pass on from the upstream, which may be none, and pacer's own about
 * limits. Under a limit per minute those take the place of the provider's, whose names they
 * have. */
void limit_headers_add(struct buf *headers, const struct call *call, struct span upstream_lines);
