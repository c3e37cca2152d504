/* metrics_calls.h: the part of /metrics that counts calls. It can take milliseconds, so any thread
 * but an event loop's. A failure is left in the buffer. */
#pragma once
#include "insight/exposition.h"
#include "state/counters.h"

void metrics_add_calls(struct exposition *e, const struct counters *counters);
