/* export.h: the exporters, each of which empties one of the monitor's export queues on a thread of
 * its own. Main thread. Each borrows its export queue, and holds the last configuration that named
 * it, so that what was queued before a reload turned it off still has somewhere to go. */
#pragma once
#include "lib/net/http/background_loop.h"
#include "services/runs/run_context.h"
#include "services/runtime/monitor.h"

/* How long an exporter goes on trying once it is asked to stop. */
#define EXPORT_DRAIN_NS (3 * NS_PER_S)
#define EXPORT_EVERY_NS (250 * NS_PER_MS)

struct exporter;

struct exporter_kind {
    const char *thread_name;
    size_t size; /* of the struct that starts with `struct exporter`, and is zeroed at first */
    /* Main thread; may be NULL. Refuses a destination that cannot work. */
    bool (*check)(const struct config *config, struct error *error);
    /* The rest are on its thread. Forgets what belongs to the old configuration. */
    void (*reset)(struct exporter *exporter);
    /* Sends what it can. Returns when to be called again, or 0 if nothing is left. */
    int64_t (*advance)(struct exporter *exporter);
    /* May be NULL. Whether `next` waits for what is under way, which a reset would send twice. */
    bool (*holds_back)(const struct exporter *exporter, const struct config *next);
    /* May be NULL. Its context is the export queue. */
    run_listener *take_run;
};

extern const struct exporter_kind jsonl_exporter, otlp_exporter;

struct exporter {
    const struct exporter_kind *kind;
    const char *name;
    struct export_queue *queue;
    struct background_loop background;
    const struct config *_Atomic offered;

    const struct config *config; /* this and the rest are its thread's */
    const struct config *next;   /* offered, and held back */
    struct task task;
    struct timer timer;
    bool is_failing;
    int64_t drops_logged;
    _Atomic int64_t failure_logged_at, drops_logged_at;
};

/* For the kinds: logs that it cannot send, or with NULL that it can again. */
void exporter_note(struct exporter *exporter, const char *failure);

struct exports {
    struct exporter *exporters[EXPORT_QUEUE_COUNT]; /* NULL until a configuration names it */
};

/* Starts what `config` needs, before any call can use it. A zeroed `exports` has none. */
MUST_USE bool exports_prepare(struct exports *exports, struct monitor *monitor,
                              const struct config *config, struct error *error);
/* Switches to `config`, which was prepared. A file is opened anew. */
void exports_configure(struct exports *exports, const struct config *config);
/* After the last call: sends what is left, for EXPORT_DRAIN_NS at most, and frees them. */
void exports_stop(struct exports *exports);
