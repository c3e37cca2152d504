/* token.h: a key or token that pacer has obtained, and the forms in which one comes.
 * Immutable and counted, so any thread may hold it. No error repeats what it was read from. */
#pragma once
#include "lib/base/buf.h"
#include "lib/base/error.h"

struct token {
    _Atomic int references;
    int64_t lifetime_ms;         /* from when it was asked for; NONE if nothing tells */
    const char *text;            /* with a key of AWS, its session token or NULL */
    const char *key_id, *secret; /* NULL unless it is a key of AWS */
    char bytes[];
};

/* Each text may be absent, and must otherwise be fit for a header. */
struct token *token_new(struct span text, struct span key_id, struct span secret,
                        int64_t lifetime_ms, struct error *error);
/* From OAuth's JSON, that of az or of an AWS credential process, or the XML of STS. */
struct token *token_from_reply(struct span reply, int64_t unix_ms, struct error *error);
/* From those, or from a token alone. Changes `output`. */
struct token *token_from_output(struct buf *output, int64_t unix_ms, struct error *error);
/* Adds to `error` the code by which a refusal names its cause, if it has one. */
void token_explain_refusal(struct span reply, struct error *error);

struct token *token_hold(struct token *token);
void token_release(struct token *token); /* accepts NULL */
