#include "services/runtime/monitor.h"

#include <stdlib.h>

#include "core/trace/traceparent.h"

const char *const export_queue_names[EXPORT_QUEUE_COUNT] = {"jsonl", "otlp"};

struct monitor *monitor_new(size_t shards) {
    struct monitor *monitor = calloc(1, sizeof *monitor);
    if (!monitor)
        return NULL;
    bool whole = (monitor->counters = counters_new(shards)) != NULL;
    for (size_t i = 0; whole && i < EXPORT_QUEUE_COUNT; i++)
        whole = batch_init(&monitor->export_queues[i].batch, shards);
    if (whole)
        return monitor;
    monitor_free(monitor);
    return NULL;
}

void monitor_free(struct monitor *monitor) {
    if (!monitor)
        return;
    counters_free(monitor->counters);
    for (size_t i = 0; i < EXPORT_QUEUE_COUNT; i++)
        batch_free(&monitor->export_queues[i].batch);
    free(monitor);
}

/* A caller that sent a traceparent has decided already, and half a trace helps nobody. */
static bool is_sampled(const struct trace *trace, double share) {
    if (trace->trace_id.at)
        return trace->trace_sampled;
    return trace_is_picked(trace->run_anchor == NONE ? trace->id : trace->run_anchor, share);
}

static void export_queue_add(struct export_queue *queue, size_t shard, const struct trace *trace) {
    if (batch_add(&queue->batch, shard, trace) == BATCH_FULL)
        queue->dropped++;
}

void monitor_add(struct monitor *monitor, size_t shard, const struct config *config,
                 const struct trace *trace) {
    counters_add(monitor->counters, shard, config, trace);
    if (config->export.jsonl)
        export_queue_add(&monitor->export_queues[EXPORT_QUEUE_JSONL], shard, trace);
    if (config->export.otlp.origin && is_sampled(trace, config->export.otlp.sample))
        export_queue_add(&monitor->export_queues[EXPORT_QUEUE_OTLP], shard, trace);
}

size_t export_queue_peek(struct export_queue *queue, const struct batch_item **items) {
    batch_take(&queue->batch);
    *items = queue->batch.count ? queue->batch.items + queue->passed : NULL;
    return queue->batch.count - queue->passed;
}

void export_queue_pass(struct export_queue *queue, size_t count, bool were_sent) {
    *(were_sent ? &queue->sent : &queue->dropped) += (int64_t)count;
    queue->passed += count;
    if (queue->passed < queue->batch.count)
        return;
    batch_release(&queue->batch);
    queue->passed = 0;
}

size_t export_queue_abandon(struct export_queue *queue) {
    const struct batch_item *items;
    size_t total = 0;
    for (size_t count; (count = export_queue_peek(queue, &items)); total += count)
        export_queue_pass(queue, count, false);
    return total;
}
