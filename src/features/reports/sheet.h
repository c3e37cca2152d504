/* sheet.h: reports and traces as CSV, for the commands and the data API alike. Pure functions. */
#pragma once
#include "features/reports/report.h"

/* A line of titles, then one for each row. */
void sheet_add_report(struct buf *out, const struct report *report);
/* One line. Without a trace, the line of titles. */
void sheet_add_trace(struct buf *out, const struct trace *trace);
