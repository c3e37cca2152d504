/* sigv4.h: AWS Signature Version 4, over a request head as it will be sent. Pure function.
 * It signs Host, Content-Type and Amazon's own headers, which no proxy has a reason to change. */
#pragma once
#include "lib/base/buf.h"
#include "lib/base/digest.h"

struct sigv4 {
    const char *key_id, *secret;
    const char *session_token; /* or NULL */
    const char *region, *service;
    int64_t unix_s;
    struct digest body; /* its SHA-256 */
};

/* `head` has the request line and whole header lines, to which this adds the signature's.
 * Sets its `failed` on failure. */
void sigv4_sign(struct buf *head, const struct sigv4 *how);
