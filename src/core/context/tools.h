/* tools.h: takes the tools that are not allowed out of a request. Pure function.
 * Private to context/. */
#pragma once
#include "core/config/config.h"
#include "lib/json/edit.h"

/* A tool must be on both lists, where they are set. */
struct allow_lists {
    const struct name_list *workflow; /* not set if empty */
    const struct jnode *request;
};

/* Adds the edits, which also remove the member "pacer", and says whether a tool goes. False, with a
 * message for the caller, if the request forces a tool that is not allowed. */
MUST_USE bool tools_filter(const struct jnode *body, struct allow_lists lists, struct jedit *edit,
                           bool *withdraws, struct error *error);
