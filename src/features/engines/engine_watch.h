/* engine_watch.h: reads each engine's metrics page every second, keeps the latest sample of each
 * replica, tells its scheduler, and stores the samples. It belongs to one worker's loop, but any
 * thread may visit. Borrows the worker, and holds the state that it follows. */
#pragma once
#include "services/runtime/worker.h"
#include "services/store/engine_samples.h"

struct engine_watch;

/* Follows the worker's configuration. NULL without memory. */
struct engine_watch *engine_watch_new(struct worker *worker);
/* `config` is that of the worker's new state. A replica whose page stays the same keeps what is
 * known of it. */
void engine_watch_configure(struct engine_watch *watch, const struct config *config);
/* Before the worker is freed, and once no loop runs. Accepts NULL. */
void engine_watch_free(struct engine_watch *watch);

struct engine_status {
    bool is_up;                  /* the last scrape gave figures */
    const char *problem;         /* why not, or NULL */
    struct engine_sample sample; /* while it is not up, all figures are NAN */
};

/* The status is valid during the call only, which is under a lock: be quick. */
typedef void engine_status_visitor(void *context, const struct engine_status *status);
/* Visits each watched replica, in the configuration's order. */
void engine_watch_visit(struct engine_watch *watch, engine_status_visitor *visit, void *context);
