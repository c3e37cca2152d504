/* translate_turns.h: turns chat's messages into the system prompt and turns of Messages.
 * Pure functions. Private to answer/. */
#pragma once
#include "lib/base/error.h"
#include "lib/json/node.h"

/* Adds the members "system", if there is any such text, and "messages". */
MUST_USE bool translate_turns(const struct jnode *messages, struct span instructions,
                              struct buf *out, struct error *error);

/* False if the object has a member that is not empty and is not among `known`, which ends in NULL.
 * `place` says where the object stands, for the error. */
MUST_USE bool has_only(const struct jnode *object, const char *const *known, const char *place,
                       struct error *error);
#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Empty or only white space, which Messages refuses as a text block or a stop sequence. */
bool is_blank(const struct jnode *string);
