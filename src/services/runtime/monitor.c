#include "services/runtime/monitor.h"

#include <stdlib.h>

#include "lib/base/random.h"

const char *const outlet_names[OUTLET_COUNT] = {"jsonl", "otlp"};

struct monitor *monitor_new(size_t lanes) {
    struct monitor *monitor = calloc(1, sizeof *monitor);
    if (!monitor)
        return NULL;
    alert_board_init(&monitor->alerts);
    bool whole = (monitor->counters = counters_new(lanes)) != NULL;
    for (size_t i = 0; whole && i < OUTLET_COUNT; i++)
        whole = batch_init(&monitor->outlets[i].batch, lanes);
    if (whole)
        return monitor;
    monitor_free(monitor);
    return NULL;
}

void monitor_free(struct monitor *monitor) {
    if (!monitor)
        return;
    counters_free(monitor->counters);
    for (size_t i = 0; i < OUTLET_COUNT; i++)
        batch_free(&monitor->outlets[i].batch);
    alert_board_free(&monitor->alerts);
    free(monitor);
}

/* A caller that sent a traceparent has decided already, and half a trace helps nobody. */
static bool is_sampled(const struct trace *trace, double share) {
    if (trace->trace_id.at)
        return trace->trace_sampled;
    return random_unit(&(struct random){~(uint64_t)trace->id}) < share;
}

static void outlet_add(struct outlet *outlet, size_t lane, const struct trace *trace) {
    if (batch_add(&outlet->batch, lane, trace) == BATCH_FULL)
        outlet->dropped++;
}

void monitor_add(struct monitor *monitor, size_t lane, const struct config *config,
                 const struct trace *trace) {
    counters_add(monitor->counters, lane, config, trace);
    if (config->export.jsonl)
        outlet_add(&monitor->outlets[OUTLET_JSONL], lane, trace);
    if (config->export.otlp.origin && is_sampled(trace, config->export.otlp.sample))
        outlet_add(&monitor->outlets[OUTLET_OTLP], lane, trace);
}

size_t outlet_peek(struct outlet *outlet, const struct batch_item **items) {
    batch_take(&outlet->batch);
    *items = outlet->batch.count ? outlet->batch.items + outlet->passed : NULL;
    return outlet->batch.count - outlet->passed;
}

void outlet_pass(struct outlet *outlet, size_t count, bool were_sent) {
    *(were_sent ? &outlet->sent : &outlet->dropped) += (int64_t)count;
    outlet->passed += count;
    if (outlet->passed < outlet->batch.count)
        return;
    batch_release(&outlet->batch);
    outlet->passed = 0;
}

size_t outlet_abandon(struct outlet *outlet) {
    const struct batch_item *items;
    size_t total = 0;
    for (size_t count; (count = outlet_peek(outlet, &items)); total += count)
        outlet_pass(outlet, count, false);
    return total;
}
