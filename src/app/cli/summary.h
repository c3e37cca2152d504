/* summary.h: a report laid out for a terminal, as a few narrow tables. Main thread. */
#pragma once
#include "features/reports/report.h"

/* For a report that has rows. */
void summary_add(struct buf *out, const struct report *report);
