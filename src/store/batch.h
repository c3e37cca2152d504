/* batch.h: encoded traces on their way from the event loops to the writer.
 * Each loop fills its own lane, whose buffer the writer swaps for an empty one under a short lock.
 * Owns the bytes, which are bounded. batch_add is for a lane's thread, the rest for the writer. */
#pragma once
#include "trace/trace.h"

struct batch_item {
    int64_t id;
    struct span record;
};

struct batch {
    struct lane *lanes;
    size_t lane_count;
    struct batch_item *items; /* what was taken, in order of id */
    size_t count, capacity;
};

enum batch_room { BATCH_ROOMY, BATCH_FILLING /* said once: time to take it */, BATCH_FULL };

MUST_USE bool batch_init(struct batch *batch, size_t lane_count);
/* With BATCH_FULL the trace was left out. */
enum batch_room batch_add(struct batch *batch, size_t lane, const struct trace *trace);
/* Fills `items` from the lanes. While earlier ones are unreleased, it takes no more. */
void batch_take(struct batch *batch);
/* Forgets the items, and keeps their memory for the next ones. */
void batch_release(struct batch *batch);
/* Traces that are still held, taken or not. */
size_t batch_backlog(struct batch *batch);
void batch_free(struct batch *batch);
