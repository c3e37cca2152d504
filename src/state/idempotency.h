/* idempotency.h: calls that share an Idempotency-Key: the first leads, the others wait for its
 * answer or replay it. Any thread, behind a short lock. Holds answers in memory only, for an hour,
 * and within a limit in bytes; past it the oldest go first. */
#pragma once
#include "base/buf.h"
#include "base/digest.h"
#include "net/loop.h"

/* A whole, successful answer. Immutable, and counted. */
struct recording {
    _Atomic int references;
    struct span model, body;
    char bytes[];
};

/* NULL without memory. */
struct recording *recording_new(struct span model, struct span body);
void recording_release(struct recording *recording); /* accepts NULL */

/* One call's part in it. Lives in the call; zeroed but for `loop` and `mail.run`. */
struct claim {
    struct loop *loop;
    struct task mail; /* sent when the leader has ended: claim again */
    struct link link;
    struct idempotency_entry *led;
    bool waits;
};

enum claim_result { CLAIM_LEAD, CLAIM_WAIT, CLAIM_REPLAY, CLAIM_CONFLICT, CLAIM_NO_MEMORY };

struct idempotency;

struct idempotency *idempotency_new(void);
void idempotency_free(struct idempotency *table);

/* With CLAIM_REPLAY the caller gets a reference in `*replay`. */
enum claim_result idempotency_claim(struct idempotency *table, const struct digest *key,
                                    const struct digest *request, struct claim *claim, int64_t now,
                                    struct recording **replay);
/* Ends any claim. A leader passes its answer, or NULL to free the key; the table takes it. */
void idempotency_release(struct idempotency *table, struct claim *claim, struct recording *answer,
                         size_t limit, int64_t now);
