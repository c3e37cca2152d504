/* report.h: the report, for other commands to end with. Main thread. */
#pragma once
#include "features/reports/report.h"

/* Prints the tables of "pacer report" for the calls that arrived from `from_unix_us` on (0 for
 * all). Returns the exit status, having printed any error. */
int report_print(const char *data_dir, int64_t from_unix_us);

/* summary.c: lays out a report that has rows, as a few narrow tables. */
void summary_add(struct buf *out, const struct report *report);
