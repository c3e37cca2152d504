/* units.h: durations, sizes and shares as people write them. Pure functions. */
#pragma once
#include "lib/base/span.h"

/* "250ms", "30s", "1.5m", "1h30m", "7d", "2w". At most 100 years. */
MUST_USE bool units_parse_duration(struct span s, int64_t *ms);
/* "512B", "64KiB", "32MiB", "10GiB", "1TiB", or the decimal "KB" to "TB". */
MUST_USE bool units_parse_size(struct span s, int64_t *bytes);
/* "20%" gives 0.2. */
MUST_USE bool units_parse_share(struct span s, double *fraction);
