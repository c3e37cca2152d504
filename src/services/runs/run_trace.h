/* run_trace.h: which open runs have had calls with a trace id, so that an app's span reaches its
 * run's budget and listeners at once. Loop thread only. The stored run gets it by run_join.h.
 * A trace is an entry of the table of runs, and is shared as they are. Its log has a mark for each
 * call, which names that call's run. */
#pragma once
#include "core/trace/app_span.h"
#include "services/runs/run_link.h"

/* `call` has just been logged in `run`. Call it without that run's lock. */
void run_trace_add_call(const struct run_host *host, struct run *run, const struct run_part *call);

/* As run_link_open. After an exchange, the link knows all nodes' calls. */
MUST_USE bool run_trace_open(struct run_link *link, const struct run_host *host, struct span tenant,
                             const struct trace_id *trace, struct task *wake);
/* Adds a joined span to the run that it belongs to, if that is known and the key may. */
void run_trace_add_span(struct run_link *link, const struct run_part *span,
                        const struct config *config, const struct access_key *key);
