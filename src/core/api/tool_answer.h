/* tool_answer.h: the first tool call of an answer as its client gets it, streamed or whole.
 * One thread at a time. Owns copies of what it keeps. */
#pragma once
#include "core/api/api.h"
#include "core/api/tool_use.h"

struct tool_answer {
    enum api api;
    bool has_call;
    bool is_complete;                /* a client may act on it from here on */
    struct buf id, name, arguments;  /* unescaped */
    struct buf item_id, response_id; /* on Responses */
    /* If set, it is given each call of a Responses answer, which it borrows. */
    void (*visit)(struct tool_answer *answer, const struct tool_exchange *call);

    int64_t index; /* of the call, in a stream */
    bool has_pieces, is_past_call;
    struct jdoc doc;
};

void tool_answer_init(struct tool_answer *answer, enum api api);
void tool_answer_free(struct tool_answer *answer);
/* Takes the body, or any number of whole events. */
void tool_answer_read(struct tool_answer *answer, struct span bytes, bool is_stream);

/* For a codec's read_tool_answer. The first keeps a call, unless there is one already. */
void tool_answer_take(struct tool_answer *a, const struct tool_exchange *call, int64_t index);
void tool_add_arguments(struct buf *out, const struct jnode *arguments);

/* Both are the same however a client spaces, orders or escapes the arguments. */
uint64_t tool_answer_hash_arguments(struct tool_answer *answer);
uint64_t tool_hash_arguments(const struct jnode *arguments);
