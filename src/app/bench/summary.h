/* summary.h: a run's conditions, figures and warnings as one JSON object, from which the table,
 * the HTML report and the saved file are all made. Pure functions. The caller owns the result. */
#pragma once
#include <jansson.h>

#include "app/bench/result.h"
#include "lib/net/io/url.h"

#define SUMMARY_FORMAT "pacer-bench"
/* Raised only for a change that would mislead an older reader. New members need none. */
enum { SUMMARY_VERSION = 1 };

json_t *summary_of(const struct bench_plan *plan, const struct url *url,
                   const struct bench_result *result);
/* Whether the generator was too late or too busy for its figures to be the endpoint's alone. */
bool summary_fell_behind(const struct bench_plan *plan, const struct bench_result *result);
