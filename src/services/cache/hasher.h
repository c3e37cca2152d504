/* hasher.h: makes cache keys: SHA-256 over a secret of this process, then fields and JSON.
 * One thread at a time. A hasher is kept for reuse, as setting one up costs more than a key. */
#pragma once
#include "lib/base/digest.h"
#include "lib/json/node.h"

struct hasher;

/* NULL without memory or randomness. */
struct hasher *hasher_new(void);
void hasher_free(struct hasher *h); /* accepts NULL */
/* In place of the process's, so that other nodes make the same keys. Borrows it. */
void hasher_use_secret(struct hasher *h, const struct digest *shared);

/* `purpose` keeps different kinds of key apart. */
void hasher_start(struct hasher *h, const char *purpose);
/* Absent differs from empty, and moving a boundary changes the result. */
void hasher_add(struct hasher *h, struct span field);
void hasher_add_number(struct hasher *h, uint64_t number);
void hasher_add_digest(struct hasher *h, const struct digest *digest);

struct omissions {
    const char *const *members; /* of the outermost object */
    size_t member_count;
    const struct jnode *value; /* only its place counts; may be NULL */
};

/* Adds a value without regard to space or the order of keys. Strings and numbers count as they are
 * spelled. Where the order could matter, as with a repeated key or in a schema, it counts too. */
void hasher_add_json(struct hasher *h, const struct jnode *json, const struct omissions *omitted);
MUST_USE bool hasher_finish(struct hasher *h, struct digest *out);
