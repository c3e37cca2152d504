/* answer.h: the tokens of a made-up answer, which depend only on its seed. One thread at a time.
 * Reasoning comes first, then the body. Prose is made as it is asked for; only JSON is held. */
#pragma once
#include "lib/json/node.h"

enum answer_form { ANSWER_TEXT, ANSWER_JSON, ANSWER_TOOL_CALL };

/* With its space a word takes four bytes, which is also what pacer estimates for a token. */
enum { TOKEN_BYTES = 4 };

struct sim_answer {
    uint64_t seed;
    enum answer_form form;
    int64_t tokens, reasoning_tokens; /* of each choice; the first includes the second */
    bool capped;                      /* the caller's cap ended it */
    int64_t continued;                /* tokens of its text that the request brought along */
    bool exhausted;  /* those were all of it, so its one token is the end, and has no text */
    struct buf json; /* the body, unless it is text; owned */
};

/* Fills `json` with a value that has the schema's shape, or with a small object if that is NULL.
 * Returns its length in tokens, or NONE if it would be too large. */
int64_t sim_answer_make_json(struct sim_answer *a, const struct jnode *schema);
/* Adds one choice's tokens from `from` up to `to`, as a JSON string. */
void sim_answer_write(const struct sim_answer *a, int64_t choice, int64_t from, int64_t to,
                      struct buf *out);
