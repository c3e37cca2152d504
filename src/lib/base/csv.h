/* csv.h: cells of CSV. The caller adds the commas and newlines. Pure functions. */
#pragma once
#include "lib/base/buf.h"

/* Text that stays text: quoted where needed, with controls escaped as for a terminal, and an
 * apostrophe before what a spreadsheet would run as a formula. */
void csv_add_text(struct buf *out, struct span text);
