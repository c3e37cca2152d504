/* upstream_headers.h: which headers cross pacer, in each direction. Pure functions. */
#pragma once
#include "services/upstream/provider.h"

/* For provider.c. Adds the caller's headers that may go upstream, and the upstream's own. */
void upstream_headers_add_own(struct buf *out, const struct upstream_request *request);
/* Whether the caller's key is forwarded, and not in the header that it came in. */
bool upstream_headers_move_key(const struct upstream_request *request);
/* Adds one, unless `value` is NULL or the upstream's `headers` set it. */
void upstream_headers_add_default(struct buf *out, const struct upstream *upstream,
                                  const char *name, const char *prefix, const char *value);

/* The provider's own id for the request, or absent. */
struct span upstream_headers_request_id(const struct http_head *reply);
/* Adds a reply's request id and rate-limit headers. */
void upstream_headers_add_reply(struct buf *out, const struct http_head *reply);
/* Adds all of a relayed reply's headers, but for cookies and those about the connection. */
void upstream_headers_add_relayed(struct buf *out, const struct http_head *reply);
/* Whether a header of the caller's goes to this upstream, and could change its answer. */
bool upstream_headers_can_matter(const struct upstream *upstream, struct span name);
