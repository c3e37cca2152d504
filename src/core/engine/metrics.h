/* metrics.h: what a simulated engine has done, under vLLM's metric names. Plain data, for one
 * thread at a time. A zeroed one is empty. */
#pragma once
#include "lib/base/buf.h"

#define SIM_MODEL_NAME "sim"

enum sim_timing {
    SIM_TTFT,
    SIM_ITL,
    SIM_TPOT,
    SIM_QUEUE,
    SIM_PREFILL,
    SIM_DECODE,
    SIM_TOTAL,
    SIM_TIMING_COUNT
};
enum { SIM_TIMING_BUCKETS = 20 };

struct sim_metrics {
    int64_t running, waiting;
    double kv_usage;
    bool skips_timings; /* for an engine whose metrics nobody reads */
    int64_t prompt_tokens, cached_tokens, generated_tokens, preemptions, finished;
    struct {
        int64_t buckets[SIM_TIMING_BUCKETS]; /* the last has no upper edge */
        double seconds;
    } timings[SIM_TIMING_COUNT];
};

void sim_metrics_observe(struct sim_metrics *m, enum sim_timing timing, int64_t ns);
/* In Prometheus's text format. `kv_tokens` is the size of the KV cache, or NONE. */
void sim_metrics_write(const struct sim_metrics *m, int64_t kv_tokens, struct buf *out);
