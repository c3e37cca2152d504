/* scenario.h: reads a YAML file of groups into a plan. Blocks; one thread at a time. */
#pragma once
#include "app/bench/plan.h"

/* Applies the command line's settings, which stand between the file's top level and its groups. */
typedef bool scenario_overrides(void *context, struct bench_group *group, struct arena *memory,
                                struct error *error);

/* Adds each group, loaded. Errors name the file and line. */
MUST_USE bool scenario_load(struct bench_plan *plan, const char *file, scenario_overrides *override,
                            void *context, struct error *error);
