#include <math.h>
#include <stdio.h>

#include "features/engines/engine_watch.h"
#include "features/telemetry/metrics.h"

#define COPIES_LIMIT (64 * MIB)

static const struct {
    const char *name, *help;
    enum engine_figure figure;
    double unit;
} families[] = {
    {"engine_waiting", "Requests in the engine's own queue.", ENGINE_WAITING, 1},
    {"engine_running", "Requests that the engine is working on.", ENGINE_RUNNING, 1},
    {"engine_kv_use_ratio", "The share of its KV cache in use.", ENGINE_KV_USE, 1},
    {"engine_prefix_hit_ratio", "Its prefix cache's hit rate in the last sample.",
     ENGINE_PREFIX_HIT_RATE, 1},
    {"engine_preemption_rate", "Preemptions a second in the last sample.", ENGINE_PREEMPTIONS, 1},
    {"engine_queue_seconds", "Mean wait of the requests that ended in the last sample.",
     ENGINE_QUEUE_MS, 1000},
    {"engine_prefill_seconds", "Their mean time in prefill.", ENGINE_PREFILL_MS, 1000},
    {"engine_decode_seconds", "Their mean time in decoding.", ENGINE_DECODE_MS, 1000},
};

/* A loop waits for the watch's lock, so the visitor only copies. */
struct copy {
    char upstream[IDENTIFIER_MAX + 1];
    int replica;
    bool is_up;
    double figures[ENGINE_FIGURE_COUNT];
};

static void take_copy(void *copies, const struct engine_status *status) {
    struct copy copy = {.replica = status->sample.replica, .is_up = status->is_up};
    memcpy(copy.upstream, status->sample.upstream.at,
           MIN(status->sample.upstream.len, (size_t)IDENTIFIER_MAX));
    memcpy(copy.figures, status->sample.figures, sizeof copy.figures);
    buf_add(copies, (struct span){(const char *)&copy, sizeof copy});
}

static void add_sample(struct exposition *e, const struct copy *copy, double value) {
    char replica[16];
    if (!isfinite(value))
        return;
    snprintf(replica, sizeof replica, "%d", copy->replica);
    exposition_open(e, "");
    exposition_label(e, "upstream", span_of(copy->upstream));
    exposition_label(e, "replica", span_of(replica));
    exposition_close(e, value);
}

void metrics_add_engines(struct exposition *e, struct engine_watch *watch) {
    struct buf bytes = buf_with_limit(COPIES_LIMIT);
    engine_watch_visit(watch, take_copy, &bytes);
    const struct copy *copies = (const void *)bytes.data;
    size_t count = bytes.len / sizeof *copies;
    exposition_family(e, "engine_up", "gauge", "1 while pacer can read the engine's metrics.");
    for (size_t i = 0; i < count; i++)
        add_sample(e, &copies[i], copies[i].is_up);
    for (size_t f = 0; f < COUNT(families); f++) {
        exposition_family(e, families[f].name, "gauge", families[f].help);
        for (size_t i = 0; i < count; i++)
            add_sample(e, &copies[i], copies[i].figures[families[f].figure] / families[f].unit);
    }
    e->out->failed |= bytes.failed;
    buf_free(&bytes);
}
