/* kv_forecast.h: the context that requests will hold, as their answers grow and end. Plain data.
 * Zeroed, it has none. */
#pragma once
#include "core/policy/scheduler/queue_entry.h"

enum { KV_HORIZONS = 24 };

struct kv_forecast {
    int64_t tokens[KV_HORIZONS]; /* the most in each span of steps; later spans are longer */
};

void kv_forecast_add(struct kv_forecast *forecast, const struct queue_entry *entry);
int64_t kv_forecast_peak(const struct kv_forecast *forecast);
