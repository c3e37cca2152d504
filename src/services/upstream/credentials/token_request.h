/* token_request.h: what each cloud's token server is sent. It reads the credential's files afresh,
 * as platforms replace them, so call it off the workers' loops. */
#pragma once
#include "core/config/credential.h"
#include "lib/base/buf.h"

/* For a credential that has an issuer. Both buffers start empty. */
MUST_USE bool token_request_write(const struct credential *credential, int64_t unix_s,
                                  struct buf *head, struct buf *body, struct error *error);
