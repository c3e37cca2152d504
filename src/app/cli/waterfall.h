/* waterfall.h: one call or run laid out for a terminal, with a bar for each step. Main thread. */
#pragma once
#include "core/trace/run_log.h"

void waterfall_add(struct buf *out, const struct trace *trace);
void waterfall_add_run(struct buf *out, const struct run_summary *run, const struct run_log *log);
