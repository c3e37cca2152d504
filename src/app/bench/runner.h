/* runner.h: sends a plan's calls to one endpoint, on an event loop in the calling thread.
 * While a runner exists, SIGINT and SIGTERM end its run, and not the process.
 * Owns the loop and its connections. Borrows the origin. */
#pragma once
#include "app/bench/result.h"
#include "lib/net/io/origin.h"

struct run_progress {
    double done; /* from 0 to 1 */
    int64_t elapsed_us, ended, failed, open;
    struct histogram ttft_us, tpot_ns, total_us;
};

/* Called a few times a second. It holds up the measuring, so it must be quick. */
typedef void run_watcher(const struct run_progress *progress);

struct runner;

/* `watch` may be NULL. */
struct runner *runner_new(const struct origin *origin, run_watcher *watch, struct error *error);
void runner_free(struct runner *runner); /* accepts NULL */
/* Returns when every call has ended. False without memory. Free the result either way. */
MUST_USE bool runner_run(struct runner *runner, const struct bench_plan *plan,
                         struct bench_result *result);
