/* waterfall.h: one call laid out for a terminal, with a bar for each stage. Main thread. */
#pragma once
#include "trace/trace.h"

void waterfall_add(struct buf *out, const struct trace *trace);
