/* signed_link.h: the token of a link that lets anyone read one thing for a while, with no key.
 * Pure functions. A token names its tenant and its expiry, and is signed together with the kind and
 * id of the thing, so it opens nothing else. It needs no escaping in a URL's query. */
#pragma once
#include "lib/base/buf.h"
#include "lib/base/digest.h"

struct signed_link {
    const char *kind; /* such as "run" */
    struct span id, tenant;
    int64_t expires_s; /* Unix time */
    struct span key;   /* the id of the stored key that it was given to, and ends with; or absent */
};

/* Adds the token. `secret` is commons.secret. A failure sets `out->failed`. */
void signed_link_add_token(struct buf *out, const struct digest *secret,
                           const struct signed_link *link);

enum link_check { LINK_GOOD, LINK_EXPIRED, LINK_FORGED };

/* The caller sets the link's kind and id. Unless it is forged, this sets the rest, and the tenant
 * then points into `tenant`, and the key into the token. */
MUST_USE enum link_check signed_link_check(const struct digest *secret, struct span token,
                                           int64_t now_s, struct signed_link *link,
                                           char tenant[IDENTIFIER_MAX]);
