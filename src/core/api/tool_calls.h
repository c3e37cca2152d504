/* tool_calls.h: finds the tools that a whole answer calls, whoever runs them. Pure functions. */
#pragma once
#include "core/api/api.h"
#include "lib/json/node.h"

struct asked_tool {
    const struct jnode *name;      /* a string, or NULL */
    const struct jnode *arguments; /* as the answer has them: a string or an object; or NULL */
    struct span kind; /* of a tool that has no name, such as "shell"; `name` is then its type */
};

/* Whether it is still being made, as under "background": true, and so may yet call any. */
bool tool_calls_may_follow(const struct jnode *answer);
/* Calls `visit` for each, over all choices. */
void tool_calls_visit(enum api api, const struct jnode *answer,
                      void (*visit)(void *context, struct asked_tool tool), void *context);
