/* writing.h: small pieces of JSON and SSE that the files of answer/ share. Pure functions.
 * Private to answer/. */
#pragma once
#include "lib/json/node.h"

/* Adds JSON that must fit one `data:` line. Outside strings a line break is only space. */
void add_on_one_line(struct buf *out, struct span json);
/* Adds a comma, unless a list or object has just been opened. */
void add_comma(struct buf *out);
/* Adds `"name":`, after a comma if one is due. `name` needs no escapes. */
void add_key(struct buf *out, const char *name);
/* Adds a member with the value as it was spelled, if the value is set. */
void add_member(struct buf *out, const char *name, const struct jnode *value);
/* What stands between the brackets of a list or object, without space around it. */
struct span inside_of(const struct jnode *container);
/* Absent, null, or a string, list or object with nothing in it. */
bool is_empty(const struct jnode *value);
