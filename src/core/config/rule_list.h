/* rule_list.h: reads a workflow's `rules` (see keys.h). On the loading thread.
 * What it makes belongs to the configuration. */
#pragma once
#include "core/config/config.h"
#include "core/config/reader.h"

bool read_rules(struct reader *reader, const struct key *key, const struct node *node, void *field);
bool read_overrides(struct reader *reader, const struct key *key, const struct node *map,
                    void *field);
bool finish_conditions(struct reader *reader, const struct node *map, void *target);
/* Checks the rules against the rest of their workflow, whose node is `map`. */
MUST_USE bool check_rules(struct reader *reader, const struct node *map,
                          const struct workflow *workflow);

/* For an error about one rule of the workflow `map`: adds it to the path, and returns its node. */
const struct node *reader_enter_rule(struct reader *reader, const struct node *map, size_t index);
/* The first that is no tier, or NULL. Until the file defines tiers, callers may give any name. */
const char *unknown_tier(const struct reader *reader, const struct name_list *list);
