/* prompt_mix.h: which scripts a request is written in, from a sample of about 2 KB spread evenly
 * over its strings. A pure function. */
#pragma once
#include "tokens/calibration.h"
#include "json/node.h"

/* Accepts NULL. */
struct script_mix prompt_mix(const struct jnode *body);
