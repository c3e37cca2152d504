/* deferred.h: the spreads of a report that is cut to its top rows. Thousands of small histograms
 * are slow to build, so the groups are ranked without them, and the spreads of those that are cut
 * then go straight to the last row. Private to reports/. It owns copies of the rollups. */
#pragma once
#include "features/reports/report.h"

struct deferred {
    unsigned spreads; /* a bit for each that waits for the ranking */
    struct buf rollups;
};

/* `skipped` has the spreads that the query does not read. */
struct deferred deferred_start(const struct report_query *query, unsigned skipped);
/* As aggregate_merge_encoded, but it leaves those spreads for later, while it has room. */
MUST_USE bool deferred_merge(struct deferred *deferred, struct aggregate *into, struct span bytes);
/* Once the rows are listed: adds the spreads to them and to the total, and frees the copies. */
void deferred_finish(struct deferred *deferred, struct report *report, struct database *db);
