/* references.h: the ids and signatures that tie a request or reply to one provider's state.
 * Plain data; a zeroed one has none. It borrows its list, and hashes nothing without one. */
#pragma once
#include "core/api/api.h"
#include "lib/base/digest.h"
#include "lib/json/node.h"

struct reference {
    struct digest digest; /* of its whole text */
    bool is_id;           /* it names something that the provider keeps, as a signature does not */
};

#define REFERENCES_LIMIT (8192 * sizeof(struct reference))
enum { REFERENCES_KEPT = 4 };

struct references {
    bool any;
    bool has_id;      /* one is an id, and is not in the list */
    bool has_item_id; /* the id of an item that comes with its content, and can go without it */
    bool has_reasoning_id; /* one of those names reasoning that the provider keeps */
    bool has_summary;      /* earlier turns, in a form that only their issuer can read */
    struct buf *list;      /* of struct reference, the newest last; may be NULL */

    uint64_t newest[REFERENCES_KEPT]; /* of a prompt's prefixes: the newest first; 0 where unused */
};

static inline void references_add_hash(struct references *references, uint64_t hash) {
    memmove(references->newest + 1, references->newest,
            sizeof references->newest[0] * (REFERENCES_KEPT - 1));
    references->newest[0] = hash | UINT64_C(1) << 63;
}

static inline bool is_reference(const struct jnode *value) {
    return jnode_inner(value).at ? jnode_inner(value).len > 0 : jnode_is_set(value);
}

/* Any value that is set counts. Only a string can be listed. */
void references_add(struct references *references, const struct jnode *id);
void references_add_signature(struct references *references, const struct jnode *value);

void references_add_item_id(struct references *references, const struct jnode *id);

/* Whether only their issuer can serve the request. The rest can be left out for another. */
static inline bool references_bind(const struct references *references) {
    return references->has_id || references->has_summary;
}

/* Lists those of a body that request_read accepted. False if it has an id that is not listed. */
bool references_of_request(enum api api, const struct jnode *body, struct buf *list);
