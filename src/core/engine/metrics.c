#include "core/engine/metrics.h"

#include <inttypes.h>

#include "core/engine/prefix_cache.h"
#include "lib/base/clock.h"

#define LABEL "model_name=\"" SIM_MODEL_NAME "\""

static const int64_t edges_ms[SIM_TIMING_BUCKETS - 1] = {
    1,   5,    10,   20,   30,    50,    75,    100,   250,   500,
    750, 1000, 2500, 5000, 10000, 20000, 40000, 80000, 160000};

static const char *const timing_names[SIM_TIMING_COUNT] = {
    [SIM_TTFT] = "time_to_first_token_seconds",
    [SIM_ITL] = "inter_token_latency_seconds",
    [SIM_TPOT] = "request_time_per_output_token_seconds",
    [SIM_QUEUE] = "request_queue_time_seconds",
    [SIM_PREFILL] = "request_prefill_time_seconds",
    [SIM_DECODE] = "request_decode_time_seconds",
    [SIM_TOTAL] = "e2e_request_latency_seconds",
};

void sim_metrics_observe(struct sim_metrics *m, enum sim_timing timing, int64_t ns) {
    if (m->skips_timings)
        return;
    size_t bucket = 0;
    while (bucket < COUNT(edges_ms) && ns > edges_ms[bucket] * NS_PER_MS)
        bucket++;
    m->timings[timing].buckets[bucket]++;
    m->timings[timing].seconds += (double)ns / NS_PER_S;
}

static void write_value(struct buf *out, const char *name, double value) {
    const char *type = span_ends(span_of(name), "_total") ? "counter" : "gauge";
    buf_printf(out, "# TYPE vllm:%s %s\nvllm:%s{" LABEL "} %.15g\n", name, type, name, value);
}

static void write_timing(const struct sim_metrics *m, enum sim_timing timing, struct buf *out) {
    const char *name = timing_names[timing];
    int64_t count = 0;
    buf_printf(out, "# TYPE vllm:%s histogram\n", name);
    for (size_t i = 0; i < SIM_TIMING_BUCKETS; i++) {
        count += m->timings[timing].buckets[i];
        buf_printf(out, "vllm:%s_bucket{" LABEL ",le=\"", name);
        if (i < COUNT(edges_ms))
            buf_printf(out, "%g", (double)edges_ms[i] / 1000);
        else
            buf_add_text(out, "+Inf");
        buf_printf(out, "\"} %" PRId64 "\n", count);
    }
    buf_printf(out, "vllm:%s_sum{" LABEL "} %.6f\n", name, m->timings[timing].seconds);
    buf_printf(out, "vllm:%s_count{" LABEL "} %" PRId64 "\n", name, count);
}

static void write_cache_size(int64_t kv_tokens, struct buf *out) {
    int block = kv_tokens % PREFIX_BLOCK_TOKENS ? 1 : PREFIX_BLOCK_TOKENS;
    buf_printf(out,
               "# TYPE vllm:cache_config_info gauge\n"
               "vllm:cache_config_info{block_size=\"%d\",num_cpu_blocks=\"None\","
               "num_gpu_blocks=\"%" PRId64 "\",num_gpu_blocks_override=\"None\"} 1.0\n",
               block, kv_tokens / block);
}

void sim_metrics_write(const struct sim_metrics *m, int64_t kv_tokens, struct buf *out) {
    if (kv_tokens != NONE)
        write_cache_size(kv_tokens, out);
    write_value(out, "num_requests_running", (double)m->running);
    write_value(out, "num_requests_waiting", (double)m->waiting);
    write_value(out, "kv_cache_usage_perc", m->kv_usage);
    write_value(out, "prefix_cache_queries_total", (double)m->prompt_tokens);
    write_value(out, "prefix_cache_hits_total", (double)m->cached_tokens);
    write_value(out, "num_preemptions_total", (double)m->preemptions);
    write_value(out, "prompt_tokens_total", (double)m->prompt_tokens);
    write_value(out, "generation_tokens_total", (double)m->generated_tokens);
    write_value(out, "request_success_total", (double)m->finished);
    for (enum sim_timing timing = 0; timing < SIM_TIMING_COUNT; timing++)
        write_timing(m, timing, out);
}
