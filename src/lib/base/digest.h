/* digest.h: SHA-256 over a list of fields, for keys that callers must not be able to collide.
 * Pure functions. */
#pragma once
#include "lib/base/span.h"

struct digest {
    unsigned char bytes[32];
};

/* Each field's length goes in too, so moving a boundary changes the result. */
MUST_USE bool digest_fields(const struct span *fields, size_t count, struct digest *out);

/* Plain SHA-256, as sha256sum gives it. */
MUST_USE bool digest_bytes(struct span bytes, struct digest *out);

/* The same, as an HMAC under `key`. */
MUST_USE bool digest_keyed(const struct digest *key, const struct span *fields, size_t count,
                           struct digest *out);

enum { DIGEST_HEX_SIZE = 64 };
/* Returns the text in `out`, which gets no NUL. */
struct span digest_hex(const struct digest *digest, char out[DIGEST_HEX_SIZE]);

static inline bool digest_equal(const struct digest *a, const struct digest *b) {
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static inline uint64_t digest_hash(const struct digest *digest) {
    uint64_t hash;
    memcpy(&hash, digest->bytes, sizeof hash);
    return hash;
}
