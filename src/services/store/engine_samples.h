/* engine_samples.h: what engines said of themselves over time. A sample is plain data that borrows
 * its upstream's name. Reading is on the connection's thread; failures are left in the database. */
#pragma once
#include "core/config/config.h"
#include "services/store/schema.h"

/* Stored on disk: add at the end only. */
enum engine_figure {
    ENGINE_WAITING,
    ENGINE_RUNNING,
    ENGINE_KV_USE, /* a fraction */
    /* The rest are since the sample before. */
    ENGINE_PREFIX_HIT_RATE,
    ENGINE_PREEMPTIONS, /* a second */
    ENGINE_QUEUE_MS,    /* means over the requests that finished */
    ENGINE_PREFILL_MS,
    ENGINE_DECODE_MS,
    ENGINE_PREFILL_LOAD, /* seconds of it in each second, which is all that llama.cpp gives */
    ENGINE_DECODE_LOAD,
    /* These two are as the engine was started. */
    ENGINE_SLOTS,
    ENGINE_KV_TOKENS,
    ENGINE_FIGURE_COUNT
};
extern const char *const engine_figure_names[ENGINE_FIGURE_COUNT];

struct engine_sample {
    struct span upstream;
    int replica; /* counted from 1 */
    int64_t unix_us;
    double figures[ENGINE_FIGURE_COUNT]; /* NAN where the engine gave none */
};

struct store;
/* Hands it to the store's writer, from the thread that owns `shard`. */
void engine_samples_add(struct store *store, size_t shard, const struct engine_sample *sample);

/* The sample is valid during the call only. */
typedef void engine_visitor(void *context, const struct engine_sample *sample);
/* Visits the first `most` samples of the period, oldest first. Returns how many there were. */
int64_t engine_samples_scan(struct database *db, struct period period, int64_t most,
                            engine_visitor *visit, void *context);

/* The handlers of their notes. Samples are kept for as long as traces are. */
void engine_samples_apply(struct database *db, struct span note);
bool engine_samples_tidy(struct database *db, const struct retention *retention, int64_t now_us);
