/* metrics_engines.h: the part of /metrics that repeats what engines say of themselves, under one
 * set of names for all kinds. Any thread. A failure is left in the buffer. */
#pragma once
#include "features/engines/engine_watch.h"
#include "features/telemetry/exposition.h"

void metrics_add_engines(struct exposition *e, struct engine_watch *watch);
