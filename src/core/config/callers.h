/* callers.h: the keys that say who may call, and how much: keys, tenants, tiers and spend.
 * Constant rows, and their checks. */
#pragma once
#include "core/config/config.h"
#include "core/config/reader.h"

extern const struct section access_key_section, tenant_section, tier_section, spend_section;

bool read_access_keys(struct reader *reader, const struct key *key, const struct node *node,
                      void *field);
/* Whether the file defines any of them. */
bool tiers_are_named(const struct tier *tiers, size_t count);
bool finish_callers(struct reader *reader, const struct node *map, struct config *config);
