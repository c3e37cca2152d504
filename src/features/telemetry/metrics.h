/* metrics.h: the page that Prometheus scrapes. It can take milliseconds, so any thread but an event
 * loop's. It borrows its sources, and holds no lock that a loop could wait long for.
 * docs/reference/export.md lists the metrics. Their names are a promise. */
#pragma once
#include "features/alerts/alert_board.h"
#include "features/telemetry/exposition.h"
#include "services/cache/cache.h"
#include "services/runtime/monitor.h"
#include "services/runtime/state.h"
#include "services/store/store.h"

struct metrics_sources {
    const struct state *state;
    struct monitor *monitor;
    struct store *store;
    struct cache *cache, *idempotent_answers;
    struct engine_watch *engines;
    struct jobs *jobs;
    struct alert_board *alerts;
};

/* The calls that wait in pacer for that upstream. Any thread. */
int64_t metrics_queued(const struct state *state, const struct upstream *upstream);

/* A failure is left in the buffer. */
void metrics_write(struct buf *out, const struct metrics_sources *sources);
/* metrics_engines.c: what engines say of themselves, under one set of names for all kinds. */
void metrics_add_engines(struct exposition *e, struct engine_watch *watch);
