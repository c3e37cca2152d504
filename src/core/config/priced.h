/* priced.h: refuses a money limit that could meet a model with no price. On the loading thread. */
#pragma once
#include "core/config/config.h"
#include "core/config/reader.h"

/* `map` is the workflow's node. Upstreams and models must have been read. */
MUST_USE bool check_priced(struct reader *reader, const struct node *map,
                           const struct workflow *workflow);
/* The same for limits on spend. Calls under one are refused any other model that has no price. */
bool check_spend_priced(struct reader *reader, const struct node *map, const struct config *config);
