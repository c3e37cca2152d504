/* pressure.h: which of one workflow's pressure rules hold now. Any thread; it reads no clock.
 * Borrows the workflow. It shares its record of recent calls with the pressure that it replaced at
 * a reload, so the two may be used side by side, and freed in either order. NULL stands for a
 * workflow without pressure rules, and every function accepts it. */
#pragma once
#include "core/config/config.h"
#include "core/trace/trace.h"

struct pressure;

/* Whether the workflow has a pressure rule. If so, NULL from pressure_new means out of memory. */
bool pressure_is_needed(const struct workflow *workflow);
/* `previous` is that of the workflow of the same name before a reload, or NULL. Its recent calls
 * carry over, and a rule that keeps its name keeps its state. */
struct pressure *pressure_new(const struct workflow *workflow, struct pressure *previous);
void pressure_free(struct pressure *pressure);

/* Counts a call that has ended. */
void pressure_add(struct pressure *pressure, const struct trace *trace, int64_t now);
/* If it watches them, tell it the calls that wait for the workflow's upstreams and that are open
 * there, before each read. */
bool pressure_watches_demand(const struct pressure *pressure);
void pressure_note_demand(struct pressure *pressure, int64_t queued, int64_t in_flight,
                          int64_t now);
/* Bit i: the pressure conditions of rule i all hold, leaving out spend_share_over, which depends on
 * the call. Seldom takes the lock. */
uint64_t pressure_read(struct pressure *pressure, int64_t now);
