/* base64.h: standard base64 with padding, by OpenSSL. Pure functions. */
#pragma once
#include "lib/base/buf.h"

void base64_add_encoded(struct buf *out, struct span bytes);
/* False, and adds nothing, if the text is not base64 or there is no room. */
MUST_USE bool base64_add_decoded(struct buf *out, struct span text);
