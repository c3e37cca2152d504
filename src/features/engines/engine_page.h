/* engine_page.h: engines' state as JSON. Callers own the results, which are NULL without memory. */
#pragma once
#include <jansson.h>

#include "features/engines/engine_watch.h"

/* {"engines": [...]}, with each replica's latest state. Any thread. */
json_t *engine_page_latest(struct engine_watch *watch);
/* Adds `step_ms` to such a page, and to each replica its `series` over the period. On the
 * connection's thread; failures are left in the database. */
void engine_page_add_series(json_t *page, struct database *db, struct period period);
