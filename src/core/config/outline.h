/* outline.h: a configuration less its secrets, its prompts and all that decides nothing about a
 * call, as one JSON object. The gateway stores it, and a replay loads it with no key or certificate
 * at hand. Any thread. */
#pragma once
#include <jansson.h>

#include "core/config/config.h"
#include "core/config/tree.h"

/* Keeps what is wrong in `root` for the reader to refuse. A failure shows in `memory->failed`. */
struct node outline_tree(struct arena *memory, const struct node *root);
/* The text of the outline of `config`, with its variables filled in. NULL without memory. */
const char *outline_text(struct arena *memory, const struct node *outline,
                         const struct config *config);

/* Merges YAML into a parsed outline. Maps merge, null removes a key, `rules` are appended, and any
 * other value replaces. */
MUST_USE bool outline_merge(json_t *outline, struct span yaml, struct error *error);
/* False if there is no such upstream, or without memory. */
MUST_USE bool outline_set_replicas(json_t *outline, struct span upstream, size_t count);
/* The caller holds the one reference. */
struct config *outline_load(json_t *outline, struct error *error);
