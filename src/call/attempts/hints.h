/* hints.h: what a request tells its upstream's prompt cache. Loop thread only.
 */
#pragma once
#include "call/call.h"
#include "core/api/prefix.h"

/* Adds the edits to `body`, a request in `api`, or to its shape, and
 * returns their EDIT_BITs. Running out of memory fails the edit, since a request must not reach an
 * engine without its tenant's salt. */
unsigned hints_add(const struct call *call, const struct model *model, enum api api,
                   struct request_shape *shape, const struct jnode *body, struct jedit *edit);
