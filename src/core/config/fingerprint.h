/* fingerprint.h: condenses the settings that can change an answer, for cache keys.
 * It reads the file's own text, key by key, so a new key counts unless it is listed as neutral.
 * On the loading thread. */
#pragma once
#include "core/config/config.h"
#include "core/config/reader.h"

MUST_USE bool fingerprint_upstream(struct reader *reader, const struct node *map,
                                   struct upstream *upstream);
MUST_USE bool fingerprint_model(struct reader *reader, const struct node *map, struct model *model);
/* One for each row of budget_section, in the reader's memory. */
MUST_USE bool fingerprint_budget(struct reader *reader, const struct node *map,
                                 const uint64_t **rows);
