#include "core/policy/scheduler/kv_forecast.h"

enum { FIRST_HORIZON = 24 };

void kv_forecast_add(struct kv_forecast *forecast, const struct queue_entry *entry) {
    /* An answer that is longer than usual may go on for a good while yet. */
    int64_t left = MAX(entry->expected_output - entry->produced, entry->produced / 4 + 1);
    if (entry->output_cap != NONE)
        left = MIN(left, MAX(entry->output_cap - entry->produced, 1));
    int64_t from = 0, until = FIRST_HORIZON;
    for (size_t i = 0; i < KV_HORIZONS && from < left; i++, from = until, until += until / 3)
        forecast->tokens[i] += queue_entry_context(entry) + MIN(left, until);
}

int64_t kv_forecast_peak(const struct kv_forecast *forecast) {
    int64_t peak = 0;
    for (size_t i = 0; i < KV_HORIZONS; i++)
        peak = MAX(peak, forecast->tokens[i]);
    return peak;
}
