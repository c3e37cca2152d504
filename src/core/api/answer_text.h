/* answer_text.h: finds the text in a whole reply. Pure functions. Private to codec/. */
#pragma once
#include "core/api/api.h"
#include "lib/json/node.h"

/* A reply's first choice. On Responses and Messages, which have one answer, the reply itself. */
const struct jnode *choice_first(enum api api, const struct jnode *whole_reply);
const struct jnode *choice_next(enum api api, const struct jnode *choice);
/* Unescaped, without reasoning or refusals. */
void choice_add_text(enum api api, const struct jnode *choice, struct buf *out);
