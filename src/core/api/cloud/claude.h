/* claude.h: a Messages request as Vertex and Bedrock take it. Pure functions. */
#pragma once
#include "core/api/api.h"
#include "lib/base/error.h"
#include "lib/json/node.h"

struct claude_request {
    enum kind kind;
    const struct jnode *body; /* as it would go to Anthropic */
    struct span betas;        /* the anthropic-beta header: names between commas */
    bool counting;
};

static inline bool claude_is_hosted(enum kind kind, enum api api) {
    return api == API_MESSAGES && (kind == KIND_VERTEX || kind == KIND_BEDROCK);
}

/* Adds those of a caller's betas that the clouds are not known to refuse, with commas between. */
void claude_add_hosted_betas(struct buf *out, struct span betas);
/* False, with a reason that names the member, if only Anthropic's own API can serve it.
 * Check `out->failed` too. */
MUST_USE bool claude_write(const struct claude_request *request, struct buf *out,
                           struct error *error);
