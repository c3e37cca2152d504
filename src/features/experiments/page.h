/* page.h: experiments as JSON, for GET /pacer/experiments, `pacer experiments` and webhooks.
 * On the connection's thread. The caller owns a result, which is NULL after a failure. */
#pragma once
#include <jansson.h>

#include "features/experiments/strata.h"

extern const char *const stop_names[STOP_COUNT]; /* NULL for STOP_NONE */

/* Without its examples. */
json_t *experiment_json(struct database *db, const struct experiment_row *row,
                        const struct loaded_evidence *loaded);
/* Those of the latest configuration. `db` is NULL where no experiment has ever run. */
json_t *experiments_page(struct database *db);
