/* query.h: reads names out of a URL. Pure functions. */
#pragma once
#include "lib/base/buf.h"

/* Adds the name without its percent-encoding. In a query, unlike a path, + stands for a space.
 * False unless the result is an identifier. */
MUST_USE bool query_decode_name(struct span encoded, bool in_query, struct buf *name);
