/* trace_file.h: reads the arrivals and lengths of a request trace. Blocks; one thread at a time.
 * It checks the whole file, but holds only the calls that will be sent. */
#pragma once
#include "app/bench/plan.h"

/* Fills `group->shapes` from its trace or lengths file, timed from the window's start. */
MUST_USE bool trace_file_load(struct bench_plan *plan, struct bench_group *group,
                              struct error *error);
