/* Times the work that an event loop does for /metrics and the exporters as a call ends, and that
 * of the other threads. The calls are made up. Exits 1 if counting takes over half a microsecond.
 */
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "core/trace/request_id.h"
#include "features/telemetry/metrics_calls.h"
#include "features/telemetry/otlp.h"
#include "lib/base/random.h"
#include "services/runtime/monitor.h"

enum { WORKFLOWS = 8, KINDS = 256, GAPS = 200, ROUNDS = 9, CALLS = 50000, TARGET_NS = 500 };
#define MODELS                                                                                     \
    "upstreams: {u: {url: http://127.0.0.1:1}}\nmodels: {fast: , careful: }\n"                     \
    "workflows: {flow_0: , flow_1: , flow_2: , flow_3: , flow_4: , flow_5: , flow_6: , flow_7: "   \
    "}\n"

static struct trace calls[KINDS];

/* The thread's own time, so that a busy machine matters less. */
static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void make_calls(const struct config *config) {
    static struct histogram gaps[KINDS];
    static struct trace_attempt attempts[KINDS];
    struct random random = {1};
    for (size_t i = 0; i < KINDS; i++) {
        struct trace *call = &calls[i];
        trace_init(call);
        call->id = request_id_next();
        call->workflow = span_of(config->workflows[random_below(&random, WORKFLOWS)].name);
        call->model = span_of(config->models[random_below(&random, 2)].name);
        call->tenant = call->tier = SPAN("default");
        for (int gap = 0; gap < GAPS; gap++)
            histogram_add(&gaps[i], 15000 + (int64_t)random_below(&random, 20000));
        call->gaps = &gaps[i];
        call->ttft_us = call->first_answer_us = (int64_t)random_below(&random, 2000000);
        call->tpot_ns = (int64_t)(histogram_mean(&gaps[i]) * 1000);
        call->total_us = call->ttft_us + (int64_t)gaps[i].sum;
        for (int stage = STAGE_RECEIVE; stage < STAGE_COUNT; stage++)
            call->stage_us[stage] = stage == STAGE_MODEL ? call->total_us : 20;
        call->usage.input = (int64_t)random_below(&random, 9000);
        call->usage.output = GAPS + 1;
        call->cost_usd = 0.002;
        call->within_budget = call->stream = call->upstream_stream = true;
        attempts[i] = (struct trace_attempt){.model = call->model,
                                             .reason = SPAN("first"),
                                             .outcome = SPAN("ok"),
                                             .duration_us = call->total_us,
                                             .http_status = 200,
                                             .cost_usd = 0.002};
        call->attempts = &attempts[i];
        call->attempt_count = 1;
    }
}

/* The best round's time for one call. */
static double time_adding(struct monitor *monitor, const struct config *config) {
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = cpu_ns();
        for (size_t i = 0; i < CALLS; i++)
            monitor_add(monitor, 0, config, &calls[i % KINDS]);
        best = fmin(best, (cpu_ns() - start) / CALLS);
        const struct batch_item *items;
        struct export_queue *queue = &monitor->export_queues[EXPORT_QUEUE_JSONL];
        export_queue_pass(queue, export_queue_peek(queue, &items), true);
        INVARIANT(queue->dropped == 0);
    }
    return best;
}

static void time_other_threads(const struct monitor *monitor, const struct config *config) {
    struct buf out = buf_with_limit(GIB);
    double start = cpu_ns();
    metrics_add_calls(&(struct exposition){.out = &out}, monitor->counters);
    printf("Writing the page for %zu label sets: %.2f ms, %zu KiB\n",
           counters_count(monitor->counters), (cpu_ns() - start) / 1e6, out.len / KIB);
    start = cpu_ns();
    for (size_t i = 0; i < CALLS; i++) {
        out.len = 0;
        otlp_add_call(&out, config, &calls[i % KINDS]);
    }
    printf("Encoding a call's spans: %.0f ns, %zu bytes\n", (cpu_ns() - start) / CALLS, out.len);
    buf_free(&out);
}

int main(void) {
    struct error error;
    const struct config_flags flags = {.workers = NONE};
    struct config *plain = config_parse(SPAN(MODELS), &flags, &error);
    struct config *exporting =
        config_parse(SPAN(MODELS "export: {jsonl: stdout}\n"), &flags, &error);
    struct monitor *monitor = monitor_new(1);
    INVARIANT(plain && exporting && monitor);
    make_calls(plain);
    double counting_ns = time_adding(monitor, plain);
    printf("Counting a stream of %d chunks: %.0f ns (target: %d)\n", GAPS + 1, counting_ns,
           TARGET_NS);
    printf("With its copy for one exporter: %.0f ns\n", time_adding(monitor, exporting));
    time_other_threads(monitor, plain);
    monitor_free(monitor);
    config_release(plain);
    config_release(exporting);
    return counting_ns > TARGET_NS;
}
