/* as_json.h: writes a part of the file as JSON text, for a value that pacer does not take apart.
 * On the loading thread. The caller owns the buffer. */
#pragma once
#include "core/config/reader.h"

/* Numbers keep their spelling, and what is quoted stays text. */
MUST_USE bool add_as_json(struct reader *reader, const struct node *node, struct buf *out);
