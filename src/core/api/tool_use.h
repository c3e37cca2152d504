/* tool_use.h: the tool results that a request brings, and edits that take tools away from it.
 * Pure functions, for a body that request_read accepted. Results borrow the scanned document. */
#pragma once
#include "core/api/api.h"
#include "lib/json/edit.h"

enum { TOOL_EXCHANGES_MAX = 16, TOOL_REFERENCES_MAX = 8 };

/* Any of these may be NULL. One that has only a result and an id is for a call that the provider
 * holds. */
struct tool_exchange {
    const struct jnode *id, *name, *arguments, *result;
};

/* The model's last turn, and where it stands in the conversation. */
struct tool_turn {
    struct tool_exchange exchanges[TOOL_EXCHANGES_MAX];  /* those that have a result */
    const struct jnode *references[TOOL_REFERENCES_MAX]; /* the ids of its item_references */
    size_t exchange_count, reference_count;
    bool user_spoke_last;
    uint64_t question;               /* a hash of the newest user message */
    uint64_t history;                /* and of all that the user and the system have said */
    int64_t results, results_before; /* since that message: all, and those of earlier turns */
};

void tool_use_read(const struct jnode *body, struct tool_turn *turn);
/* One call in any API's form, or a streamed piece of one. */
struct tool_exchange tool_use_call(const struct jnode *call);
/* Whether a Responses item asks for a result. */
bool tool_use_is_call(const struct jnode *item);
/* Whether frameworks give that name to the tool through which an agent returns its result. */
bool tool_use_names_result(struct span name);

/* Leaves the model only ways to give its final answer. `used` names tools that it has called.
 * True if that changes the list of tools. */
bool tool_use_wrap_up(enum api api, const struct jnode *body, const struct span *used, size_t count,
                      struct jedit *edit);
/* Removes the tools of these names. False if the request insists on one of them. */
MUST_USE bool tool_use_withdraw(const struct jnode *body, const struct span *names, size_t count,
                                struct jedit *edit);
