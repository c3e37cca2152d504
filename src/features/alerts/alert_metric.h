/* alert_metric.h: what an alert watches, and that figure for each of its groups over a period.
 * A metric is plain data that borrows its alert. Measuring blocks, on the connection's thread. */
#pragma once
#include <jansson.h>

#include "core/config/config.h"
#include "features/reports/column.h"
#include "features/reports/report.h"

struct alert_metric {
    const struct alert *alert;
    const struct column *column;
    size_t part;
    struct report_query query; /* by the alert's labels, then by those that it picks with */
};

/* The error has the file, the line and the nearest spelling. */
MUST_USE bool alert_metric_find(struct alert_metric *metric, const struct config *config,
                                const struct alert *alert, struct error *error);
/* Whether that holds for each alert. */
MUST_USE bool alerts_check(const struct config *config, struct error *error);

/* These give an object whose keys are the groups' labels, as JSON text, and whose values are
 * [figure or null, calls]. The caller owns it. A failure is left in the database. */
json_t *alert_measure_window(const struct alert_metric *metric, struct database *db,
                             int64_t now_us);
/* A sum is scaled to the window's length. */
json_t *alert_measure_baseline(const struct alert_metric *metric, struct database *db,
                               int64_t now_us);

/* The figure of a group that had no calls: 0 for a count, and otherwise NAN. */
double alert_metric_of_nothing(const struct alert_metric *metric);
