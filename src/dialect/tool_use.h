/* tool_use.h: the tool results that a request brings, and edits that take tools away from it.
 * Pure functions, for a body that request_read accepted. Results borrow the scanned document. */
#pragma once
#include "dialect/route.h"
#include "json/edit.h"

enum { TOOL_EXCHANGES_MAX = 16 };

/* Any of these may be NULL. */
struct tool_exchange {
    const struct jnode *id, *name, *arguments, *result;
};

/* The calls of the model's last turn that the request has a result for. Returns how many. */
size_t tool_use_latest(const struct jnode *body, struct tool_exchange found[TOOL_EXCHANGES_MAX]);

/* Forbids any call. The tools stay described, as the history refers to them. */
void tool_use_turn_off(enum route route, const struct jnode *body, struct jedit *edit);
/* Removes the tools of these names. False if the request insists on one of them. */
MUST_USE bool tool_use_withdraw(const struct jnode *body, const struct span *names, size_t count,
                                struct jedit *edit);
