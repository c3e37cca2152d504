/* contract.h: meets, on a translated reply, what the caller asked for and the upstream's API could
 * not be told: stop sequences, a schema's bounds, and an answer that is nothing but JSON.
 * One thread at a time. It lives in a translator, whose arena holds its lists. */
#pragma once
#include "lib/base/arena.h"
#include "lib/json/node.h"

/* Both are JSON. */
struct schema_pair {
    struct span asked;
    struct span sent; /* what the upstream enforces; absent if nothing */
    struct span tool; /* empty for the answer's text */
    struct schema_pair *next;
};

struct contract {
    struct span *stops; /* unescaped */
    size_t stop_count;
    struct span stopped_at; /* the one that has ended the answer, escaped; or absent */
    bool answers_by_tool;   /* so text counts only if that tool is not called */
    bool has_answer;        /* it has been called */
    struct buf unsent;      /* text that is held back, unescaped */
    struct buf ready;

    struct schema_pair *tools, *format;
    struct buf answer;  /* its text so far, escaped; only with `format` */
    struct span breach; /* why the client must not get this reply, or absent */
    struct arena *arena;
};

struct contract contract_with_limit(size_t limit, struct arena *arena);
void contract_free(struct contract *c);

/* From a string or a list of them. False if they are none, or too many or too long. */
MUST_USE bool contract_set_stops(struct contract *c, const struct jnode *stops);
/* Copies all three. */
void contract_add_schema(struct contract *c, struct span tool, struct span asked, struct span sent);
const struct schema_pair *contract_find_schema(const struct contract *c, struct span tool);

static inline bool contract_holds_text(const struct contract *c) {
    return c->stop_count || c->answers_by_tool;
}

/* Takes escaped text, and gives what may go to the client now. Valid until the next call. */
struct span contract_pass_text(struct contract *c, struct span text);
/* Likewise gives all that is held back. */
struct span contract_release_text(struct contract *c);
/* Sets `breach` if escaped JSON fails what the upstream was not told to enforce. Any other fault is
 * left for the client to see, as it is when a reply is relayed. `schemas` may be NULL. */
void contract_check(struct contract *c, const struct schema_pair *schemas, struct span json);
