#include "core/api/api.h"

const char *const effort_names[EFFORT_COUNT] = {"none", "minimal", "low", "medium",
                                                "high", "xhigh",   "max"};
