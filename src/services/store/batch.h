/* batch.h: encoded traces and notes on their way from the event loops to the writer.
 * Each loop fills its own shard, whose buffer the writer swaps for an empty one under a short lock.
 * Owns the bytes, which are bounded. Any thread may add; the rest is for the writer. */
#pragma once
#include "core/trace/trace.h"
#include "lib/db/postgres.h"

struct batch {
    struct shard *shards;
    size_t shard_count;
    struct batch_item *items; /* what was taken: notes in order of time, then traces by id */
    size_t count, note_count, capacity;
};

enum batch_room { BATCH_ROOMY, BATCH_FILLING /* said once: time to take it */, BATCH_FULL };

MUST_USE bool batch_init(struct batch *batch, size_t shard_count);
/* With BATCH_FULL the trace was left out. */
enum batch_room batch_add(struct batch *batch, size_t shard, const struct trace *trace);
enum batch_room batch_add_note(struct batch *batch, size_t shard, char kind, struct span note);
/* Fills `items` from the shards. While earlier ones are unreleased, it takes no more. */
void batch_take(struct batch *batch);
void batch_sort(struct batch_item *items, size_t count);
/* Forgets the items, and keeps their memory for the next ones. */
void batch_release(struct batch *batch);
/* Traces that are still held, taken or not. */
size_t batch_backlog(struct batch *batch);
void batch_free(struct batch *batch);
