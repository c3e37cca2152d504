/* check_fallbacks.h: the client APIs in which a workflow can be called, and those of them in which
 * a call that fails has somewhere to go. Pure functions. */
#pragma once
#include "core/config/config.h"
#include "lib/base/buf.h"

/* API_BITs. */
struct fallbacks {
    unsigned served;
    unsigned claimed; /* of those, what its callers must be expected to use */
    unsigned covered;
};

struct fallbacks fallbacks_of(const struct config *config, const struct budget *budget);
/* Adds "chat, responses and messages". */
void fallbacks_add_names(struct buf *out, unsigned apis);
