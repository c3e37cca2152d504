/* series.h: a report's figures over time, and the shape of one of its distributions.
 * Each step is a report of its own, so the two cannot disagree.
 * Blocks; on the connection's thread. Failures are left in the database. */
#pragma once
#include "features/reports/column.h"
#include "features/reports/report.h"

enum { SERIES_FIGURES_MAX = 24, SERIES_POINTS_MAX = 1000 };

struct series_query {
    struct report_query report; /* without labels, the points have only totals */
    int64_t step_us;            /* NONE for one that gives at most about 100 points */
    struct report_figure figures[SERIES_FIGURES_MAX];
    size_t figure_count;
};

/* Sets the figures from a list such as "calls,ttft_ms.p95". Set the view first. */
MUST_USE bool series_parse_columns(struct series_query *query, struct span list,
                                   struct error *error);
/* Adds one JSON object. False, adding nothing, if the step gives too many points. */
MUST_USE bool series_add_json(struct buf *out, struct database *db,
                              const struct series_query *query, struct error *error);

/* Adds one JSON object with the bins of a COLUMN_SPREAD, over all of the report's rows. */
void series_add_distribution(struct buf *out, const struct report *report,
                             const struct column *column);
