/* seal.h: carries a maker's signed reasoning through a client, which can neither read nor change
 * it. AES-256-GCM in base64url, bound to the tenant and the issuer. Pure functions. */
#pragma once
#include "core/api/translate/llm.h"
#include "lib/base/digest.h"

/* A seal starts with this. In a call's id, it follows the upstream's own id. */
#define SEAL_MARK "_pacer1_"

/* The issuers whose signatures clients also bring unsealed. */
#define ISSUER_ANTHROPIC "anthropic"
#define ISSUER_GOOGLE "google"

/* Borrows all three. */
struct seal_key {
    const struct digest *secret;
    struct span tenant;
    struct span issuer; /* a name for all the models that take the same signatures */
};

/* The seal at the end of an id or signature, or absent. */
struct span seal_find(struct span text);
/* What stands before it. */
static inline struct span seal_strip(struct span text) {
    return span_head(text, text.len - seal_find(text).len);
}

/* Adds one thought to a list that is to be sealed. */
void seal_add_thought(struct buf *thoughts, const struct llm_thought *thought);
/* In the arena; absent on failure. */
struct span seal_make(const struct seal_key *key, struct span thoughts, struct arena *arena);
/* The list, in the arena. Absent if the seal is another's, or has been changed. */
struct span seal_open(const struct seal_key *key, struct span seal, struct arena *arena);
/* Takes one off the front of an opened list. False at its end. */
bool seal_take_thought(struct span *thoughts, struct llm_thought *thought);
