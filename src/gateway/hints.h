/* hints.h: what a request tells its upstream's prompt cache. Private to gateway/. Loop thread only.
 */
#pragma once
#include "dialect/prefix.h"
#include "gateway/call.h"

/* Adds the edits to `body`, a request in the dialect of `route`. Running out of memory fails the
 * edit, since a request must not reach an engine without its tenant's salt. */
void hints_add(const struct call *call, const struct model *model, enum route route,
               const struct jnode *body, struct jedit *edit);
/* The same for a body that pacer wrote whole, which this replaces. Sets its `failed` on failure. */
void hints_add_to_text(const struct call *call, const struct model *model, enum route route,
                       struct buf *body);
/* Puts the hashes of a long system prompt in the trace. */
void hints_note_system_prompt(struct call *call);
