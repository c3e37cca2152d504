/* late_calls.h: finds the stored calls that were open at a moment. Blocks; on the connection's
 * thread. Failures are left in the database. */
#pragma once
#include "services/store/traces.h"

/* Visits those that arrived in the day before `at_us`, and ended at or after it. It reads the
 * traces of only those minutes whose rollups show one. */
void late_calls_scan(struct database *db, int64_t at_us, trace_visitor *visit, void *context);
