/* tool_calls.h: finds the tools that a whole answer calls, whoever runs them. Pure functions. */
#pragma once
#include "core/api/api.h"
#include "lib/json/node.h"

enum tool_form {
    TOOL_OTHER,    /* the provider runs it, or pacer does not know it */
    TOOL_BUILT_IN, /* the provider defines it, so there is no name or schema to hold it to */
    TOOL_FREE_TEXT,
    TOOL_JSON_TEXT, /* its arguments are a string of JSON */
    TOOL_JSON,
};

struct asked_tool {
    const struct jnode *name;      /* a string, or NULL */
    const struct jnode *arguments; /* as the answer has them: a string or an object; or NULL */
    struct span kind; /* of a tool that has no name, such as "shell"; `name` is then its type */
    enum tool_form form;
};
typedef void tool_visitor(void *context, struct asked_tool tool);

/* Whether it is still being made, as under "background": true, and so may yet call any. */
bool tool_calls_may_follow(const struct jnode *answer);
/* Calls `visit` for each, over all choices. */
void tool_calls_visit(enum api api, const struct jnode *answer, tool_visitor *visit, void *context);
/* For a codec whose answer is a list of typed items or blocks. */
void tool_calls_visit_items(const struct jnode *items, tool_visitor *visit, void *context);
