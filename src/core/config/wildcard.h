/* wildcard.h: models whose name holds one '*', and so stand for many. Pure functions. */
#pragma once
#include "core/config/config.h"

bool wildcard_is(struct span name);
/* Whether `name` fits `pattern`. `*part` is then what the '*' stands for. */
bool wildcard_fits(struct span pattern, struct span name, struct span *part);
/* `pattern` with `part` in place of its '*', if it has one. NULL without memory. */
const char *wildcard_fill(struct span pattern, struct span part, struct arena *memory);
/* Whether it is like "openai/…", and passes on all that follows the slash. */
bool wildcard_is_prefix(const struct model *model);

/* The wildcard that serves a name which is no configured model's, or else `unlisted_model`.
 * Neither has a `name`. */
const struct model *wildcard_find(const struct config *config, struct span name);
/* Describes that model, as a copy. It has an `upstream_name`, in `memory`, if
 * that comes from a wildcard. False if nothing serves the name, or memory runs out. */
MUST_USE bool wildcard_describe(const struct config *config, struct span name, struct arena *memory,
                                struct model *model);
