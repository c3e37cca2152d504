/* meter.h: times the content events of one stream. One thread at a time. It reads no clock.
 * Owns its histogram; a zeroed meter is ready. */
#pragma once
#include "core/api/reply.h"
#include "core/trace/trace.h"

struct meter {
    int64_t first_at, first_answer_at, last_at; /* valid once there are such chunks */
    int64_t chunks;
    bool has_answer;
    struct histogram gaps; /* microseconds */
};

void meter_add(struct meter *meter, enum content content, int64_t now);
/* Fills in the trace's stream figures, which then borrow the meter's histogram. `start_time` is the
 * call's start. */
void meter_report(const struct meter *meter, int64_t start_time, int64_t streamed_tokens,
                  struct trace *trace);
void meter_free(struct meter *meter);
