#include "core/trace/meter.h"

#include "lib/base/clock.h"

void meter_add(struct meter *meter, enum content content, int64_t now) {
    if (content == CONTENT_NONE)
        return;
    if (meter->chunks++)
        histogram_add(&meter->gaps, (now - meter->last_at) / NS_PER_US);
    else
        meter->first_at = now;
    meter->last_at = now;
    if (content != CONTENT_REASONING && !meter->has_answer) {
        meter->has_answer = true;
        meter->first_answer_at = now;
    }
}

void meter_report(const struct meter *meter, int64_t start_time, int64_t streamed_tokens,
                  struct trace *trace) {
    trace->chunks = meter->chunks;
    if (meter->chunks == 0)
        return;
    int64_t generation = meter->last_at - meter->first_at;
    trace->ttft_us = (meter->first_at - start_time) / NS_PER_US;

    trace->generation_us = generation / NS_PER_US;
    if (meter->has_answer)
        trace->first_answer_us = (meter->first_answer_at - start_time) / NS_PER_US;
    if (streamed_tokens >= 2)
        trace->tpot_ns = generation / (streamed_tokens - 1);
    if (meter->gaps.count) {
        trace->icl_max_us = meter->gaps.max;
        trace->gaps = &meter->gaps;
    }
}

void meter_free(struct meter *meter) {
    histogram_free(&meter->gaps);
}
