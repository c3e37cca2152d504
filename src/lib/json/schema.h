/* schema.h: checks scanned JSON against a JSON Schema. docs/reference/budgets.md lists the
 * keywords. A schema owns a copy of its text, and once compiled never changes. Any thread. */
#pragma once
#include "lib/base/error.h"
#include "lib/json/node.h"

struct schema;

/* Refuses a keyword that is not supported, by name and place. */
struct schema *schema_compile(struct span json_text, struct error *error);
/* For other people's schemas: what is not supported is skipped, and never fails a value. */
struct schema *schema_compile_leniently(struct span json_text, struct error *error);
void schema_free(struct schema *schema); /* accepts NULL */

/* `value` must have been scanned without skip_array_numbers. `why` is the end of a sentence
 * about the value ("fails the schema at ..."): it names a keyword and its place in the schema,
 * and quotes nothing of the value. Depth and work are bounded. */
MUST_USE bool schema_check(const struct schema *schema, const struct jnode *value,
                           struct error *why);
