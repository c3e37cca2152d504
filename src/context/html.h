/* html.h: turns HTML into the text that a reader would see. Pure function; any thread.
 * Time is linear in the input, however it is nested. Nothing is fetched. */
#pragma once
#include "base/buf.h"

/* `html` is UTF-8. Running out of memory sets `out->failed`. */
void html_add_text(struct buf *out, struct span html);
