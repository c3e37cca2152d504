/* evaluator.h: the thread that stores what experiments observe, judges them and sends their
 * messages. It runs only where there is an experiment, or has been one.
 * Owns the board, which it lends to the calls as `commons->experiments`. Main thread. */
#pragma once
#include "lib/net/http/http_server.h"
#include "services/runtime/state.h"

struct experiment_evaluator;

/* Holds the state's configuration, for where the data is. NULL without memory. */
struct experiment_evaluator *experiment_evaluator_new(struct state *state, size_t loop_count);
/* Before that loop runs. Its shadow and judge calls go through `http`. */
void experiment_evaluator_add_loop(struct experiment_evaluator *e, size_t shard,
                                   struct http_server *http);
/* Starts the thread if `config` needs it. It does nothing yet, so a reload may still be refused. */
MUST_USE bool experiment_evaluator_prepare(struct experiment_evaluator *e,
                                           const struct config *config, struct error *error);
/* Waits a little for the stored shares, so that the first calls find their side. */
void experiment_evaluator_configure(struct experiment_evaluator *e, const struct config *config);
/* After the last call has ended. Accepts NULL. */
void experiment_evaluator_free(struct experiment_evaluator *e);
