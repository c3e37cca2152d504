/* references.h: the ids and signatures that tie a request or reply to one provider's state, as
 * hashes. Plain data; a zeroed one has none. */
#pragma once
#include "json/node.h"

enum { REFERENCES_KEPT = 4 };

struct references {
    uint64_t newest[REFERENCES_KEPT]; /* the newest first; 0 where unused */
    bool any;
    bool has_id; /* one names something that the provider keeps, as a signature does not */
};

static inline void references_add_hash(struct references *references, uint64_t hash) {
    memmove(references->newest + 1, references->newest,
            sizeof references->newest[0] * (REFERENCES_KEPT - 1));
    references->newest[0] = hash | UINT64_C(1) << 63;
}

static inline bool is_reference(const struct jnode *value) {
    return jnode_inner(value).at ? jnode_inner(value).len > 0 : jnode_is_set(value);
}

/* Any value that is set counts. Only a string can be traced to its issuer. */
static inline void references_add_signature(struct references *references,
                                            const struct jnode *value) {
    enum { HASHED_CHARACTERS = 96 };
    struct span inner = jnode_inner(value);
    references->any |= is_reference(value);
    if (inner.len == 0)
        return;
    char text[HASHED_CHARACTERS];
    size_t len = 0;
    while (inner.len && len < sizeof text) /* unescaped, as an SDK may respell a '/' */
        text[len++] = (char)jnode_take_character(&inner);
    references_add_hash(references, span_hash((struct span){text, len}));
}

static inline void references_add(struct references *references, const struct jnode *id) {
    references->has_id |= is_reference(id);
    references_add_signature(references, id);
}
