/* prompt_mix.h: which scripts a request is written in, from a sample of about 2 KB spread evenly
 * over its strings. A pure function. */
#pragma once
#include "core/tokens/calibration.h"
#include "lib/json/node.h"

/* Accepts NULL. */
struct script_mix prompt_mix(const struct jnode *body);
