/* embedder.h: an Embeddings request as the requests that a model of Gemini, Vertex or Bedrock
 * takes, and their replies as one Embeddings reply. Some models take a single input, so there may
 * be many requests, which go one after another. One thread at a time. Owns all its text. */
#pragma once
#include "core/api/api.h"
#include "lib/base/error.h"
#include "lib/json/node.h"

struct embedder {
    struct buf requests; /* one a line */
    size_t sent_bytes;
    struct buf model; /* escaped */
    struct buf reply;
    int64_t inputs, vectors;
    int64_t tokens;         /* NONE once a reply has not told */
    int64_t tokens_in_head; /* of the reply that is being read, or NONE; its reader sets it */
    bool wants_base64;
};

static inline bool embedder_is_needed(enum kind kind, enum api api) {
    return api == API_EMBEDDINGS &&
           (kind == KIND_GEMINI || kind == KIND_VERTEX || kind == KIND_BEDROCK);
}

/* `body` names the upstream's model. NULL, with a reason that names the member, if that cannot
 * serve it; or without memory. */
struct embedder *embedder_new(enum kind kind, const struct jnode *body, size_t reply_limit,
                              struct error *error);
/* The next request's body, which lives as long as the embedder; absent after the last. */
struct span embedder_next_request(struct embedder *embedder);
/* Takes a reply that was scanned with skip_array_numbers. False if it has no vector, or one that
 * is not of numbers. */
MUST_USE bool embedder_take_reply(struct embedder *embedder, const struct jnode *reply);
/* Completes `reply`, whose `failed` is then to be checked. False unless each input has a vector. */
MUST_USE bool embedder_finish(struct embedder *embedder, int64_t estimated_tokens);
void embedder_free(struct embedder *embedder); /* accepts NULL */
