/* alert_warnings.h: what an alert's settings come to, and whether they can do what they seem to.
 * Pure functions. */
#pragma once
#include "core/config/config.h"

bool alert_watches(const struct alert *alert, struct span workflow);
/* Whether the metric lies between 0 and 1. */
bool metric_is_share(const char *metric);
/* True, with the reason, if it would never fire, always fire, or miss what it is there for. */
bool alert_is_doubtful(const struct config *config, const struct alert *alert, struct error *doubt);
