/* compose.h: Unicode's normal form C, in linear time. A pure function. Private to tokens/. */
#pragma once
#include "lib/base/buf.h"

/* How many times longer a text can become. */
enum { COMPOSE_GROWTH_MAX = 3 };

/* For valid UTF-8. */
void compose_text(struct buf *out, struct span text);
