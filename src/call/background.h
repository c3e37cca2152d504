/* background.h: Responses that go on at the provider after their call has ended. The most that each
 * can cost is held, and stored, until its usage is seen; then that is recorded, once.
 * Owns one thread, which asks the providers. Holds a configuration, and borrows the ledger.
 * Start, configure and stop it from the main thread; the rest is for any. */
#pragma once
#include "lib/json/scan.h"
#include "services/runtime/state.h"

/* After spend_flusher_start, and before the first call. Sets `commons->background`. */
MUST_USE bool background_start(struct state *state, struct error *error);
/* The next two do nothing unless it has started. */
void background_configure(struct state *state);
/* After the last call, and before spend_flusher_stop. */
void background_stop(struct state *state);

struct open_response {
    struct ledger_entry entry; /* its labels, and the most that it can use */
    struct span id, upstream;
    int64_t replica; /* a short hash of its URL, which outlasts a reordering */
    int64_t began_us;
};

static inline int64_t background_replica_hash(const struct upstream *upstream, size_t replica) {
    return (int64_t)((span_hash(span_of(upstream->urls[replica])) >> 48) +
                     upstream->settings[replica].twin);
}

/* Copies it. */
void background_add(struct background *background, const struct open_response *response);
bool background_has(struct background *background, struct span id);
/* Takes a reply to a request that fetched or cancelled it. */
void background_observe(struct background *background, struct span id, struct span body,
                        struct jdoc *doc);
