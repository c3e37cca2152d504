/* tool_calls.h: finds the tools that a whole answer asks its caller to run. Pure functions. */
#pragma once
#include "dialect/route.h"
#include "json/node.h"

struct asked_tool {
    const struct jnode *name;      /* a string, or NULL; for a provider's own tool, its type */
    const struct jnode *arguments; /* as the answer has them: a string or an object; or NULL */
};

/* Calls `visit` for each, over all choices. */
void tool_calls_visit(enum route route, const struct jnode *answer,
                      void (*visit)(void *context, struct asked_tool tool), void *context);
