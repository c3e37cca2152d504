/* write.h: puts text into JSON that is being built in a buffer. Pure functions. */
#pragma once
#include "lib/base/buf.h"

/* What would stand between the quotes. Bytes that are not UTF-8 become U+FFFD. */
void jwrite_inner(struct buf *out, struct span text);
/* With the quotes; `null` for absent text. */
void jwrite_string(struct buf *out, struct span text);
