/* html.h: turns HTML into text that says what a reader would see. Pure function; any thread.
 * Time is linear in the input, however it is nested. Nothing is fetched. */
#pragma once
#include "lib/base/buf.h"

/* The text is at most this many times as long as the markup. */
enum { HTML_GROWTH_MAX = 8 };

/* `html` is UTF-8. False, with nothing added, for a page that is too tangled to be read for
 * certain. Running out of memory sets `out->failed`. */
MUST_USE bool html_add_text(struct buf *out, struct span html);
