/* cost.h: what tokens cost. Pure functions. A model without a price gives NAN. */
#pragma once
#include "config/config.h"
#include "dialect/usage.h"

double cost_of_usage(const struct price *price, const struct usage *usage);
