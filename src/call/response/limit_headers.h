/* limit_headers.h: tells a caller what is left of its limits. Loop thread only. */
#pragma once
#include "call/call.h"

/* Adds the header lines that pass on from the upstream, which may be none, and pacer's own about
 * limits. To a tenant those take the place of the provider's, which are about the operator's
 * account. */
void limit_headers_add(struct buf *headers, const struct call *call, struct span upstream_lines);
