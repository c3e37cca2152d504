/* references.h: the ids and signatures that tie a request or reply to one provider's state, as
 * hashes. Plain data; a zeroed one has none. */
#pragma once
#include "json/node.h"

enum { REFERENCES_KEPT = 4 };

struct references {
    uint64_t newest[REFERENCES_KEPT]; /* the newest first; 0 where unused */
    bool any;
};

/* Any value that is set counts. Only a string can be traced to its issuer. */
static inline void references_add(struct references *references, const struct jnode *value) {
    enum { HASHED_CHARACTERS = 96 };
    struct span inner = jnode_inner(value);
    references->any |= inner.at ? inner.len > 0 : jnode_is_set(value);
    if (inner.len == 0)
        return;
    char text[HASHED_CHARACTERS];
    size_t len = 0;
    while (inner.len && len < sizeof text) /* unescaped, as an SDK may respell a '/' */
        text[len++] = (char)jnode_take_character(&inner);
    memmove(references->newest + 1, references->newest,
            sizeof references->newest[0] * (REFERENCES_KEPT - 1));
    references->newest[0] = span_hash((struct span){text, len}) | UINT64_C(1) << 63;
}
