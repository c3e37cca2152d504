/* metrics_calls.h: the part of /metrics that counts calls. It can take milliseconds, so any thread
 * but an event loop's. A failure is left in the buffer. */
#pragma once
#include "features/telemetry/exposition.h"
#include "services/runtime/counters.h"

void metrics_add_calls(struct exposition *e, const struct counters *counters);
