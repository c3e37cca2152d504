/* data_pages.h: the answers of the data API, which docs/dashboard.md describes. */
#pragma once
#include "app/admin/handler.h"
#include "features/reports/filter.h"

/* data_figures.c and data_traces.c, on a reader thread. */
inquiry_work data_report, data_series, data_distribution, data_traces, data_trace;

/* data_setup.c, on the loop's thread. Each releases the exchange. */
void data_workflows(struct worker *worker, struct http_exchange *exchange);
void data_queue(struct worker *worker, struct http_exchange *exchange);

/* data_causes.c: the first on a reader thread, the second on the loop's. */
inquiry_work data_why;
void data_engines(struct worker *worker, struct http_exchange *exchange);

/* data_routes.c, for the work of an inquiry. All that return false have refused it. */

/* Reads the window and the filters. `own` lists the route's other parameters, up to a NULL. */
MUST_USE bool data_read_scope(struct inquiry *inquiry, const char *const *own,
                              struct period *period, struct filters *filters);
/* Whether the parameter is `second`, rather than `first` or absent. */
MUST_USE bool data_read_either(struct inquiry *inquiry, const char *name, const char *first,
                               const char *second, bool *is_second);
/* Reads `format`, and for CSV sets the headers of a file of that name. */
MUST_USE bool data_read_format(struct inquiry *inquiry, const char *file, bool *is_csv);
bool data_refuse(struct inquiry *inquiry, const char *parameter, const struct error *error);
