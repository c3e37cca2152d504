#include "services/store/batch.h"

#include <stdlib.h>

#include "core/trace/record.h"
#include "lib/base/clock.h"
#include "lib/base/lock.h"

/* Shared among the shards; as much again can be in the writer's hands. */
#define WAITING_BYTES_MAX (32 * MIB)
#define SHARD_BYTES_MIN MIB

struct frame_head {
    int64_t id;
    size_t len;
};

struct frames {
    struct buf bytes;
    size_t count;
};

struct shard {
    _Alignas(64) pthread_mutex_t lock; /* aligned, so that two loops share no cache line */
    struct frames filling;
    struct frames taken; /* the writer's */
};

bool batch_init(struct batch *batch, size_t shard_count) {
    *batch = (struct batch){0};
    batch->shards = aligned_alloc(_Alignof(struct shard), shard_count * sizeof *batch->shards);
    if (!batch->shards)
        return false;
    batch->shard_count = shard_count;
    struct frames empty = {
        .bytes = buf_with_limit(MAX(WAITING_BYTES_MAX / shard_count, SHARD_BYTES_MIN))};
    for (size_t i = 0; i < shard_count; i++)
        batch->shards[i] = (struct shard){PTHREAD_MUTEX_INITIALIZER, empty, empty};
    return true;
}

/* Without a trace, it is a note. */
static enum batch_room add_frame(struct batch *batch, size_t shard, const struct trace *trace,
                                 char kind, struct span note) {
    INVARIANT(shard < batch->shard_count);
    HOLD_LOCK(&batch->shards[shard].lock);
    struct frames *frames = &batch->shards[shard].filling;
    struct buf *bytes = &frames->bytes;
    /* A note's id is below zero, so that sorting sets notes apart. */
    struct frame_head head = {.id = trace ? trace->id : INT64_MIN + clock_now()};
    size_t start = bytes->len, mark = bytes->limit / 4;
    buf_add(bytes, (struct span){(const char *)&head, sizeof head});
    if (trace) {
        record_encode(trace, bytes);
    } else {
        buf_add_char(bytes, kind);
        buf_add(bytes, note);
    }
    if (bytes->failed) {
        bytes->len = start;
        bytes->failed = false;
        return BATCH_FULL;
    }
    head.len = bytes->len - start - sizeof head;
    memcpy(bytes->data + start, &head, sizeof head);
    frames->count++;
    return start < mark && bytes->len >= mark ? BATCH_FILLING : BATCH_ROOMY;
}

enum batch_room batch_add(struct batch *batch, size_t shard, const struct trace *trace) {
    return add_frame(batch, shard, trace, 0, SPAN_NONE);
}

enum batch_room batch_add_note(struct batch *batch, size_t shard, char kind, struct span note) {
    return add_frame(batch, shard, NULL, kind, note);
}

static size_t swap_buffers(struct shard *shard) {
    if (shard->taken.count == 0) {
        pthread_mutex_lock(&shard->lock);
        struct frames filled = shard->filling;
        shard->filling = shard->taken;
        pthread_mutex_unlock(&shard->lock);
        shard->taken = filled;
    }
    /* Memory that a burst or an outage needed goes back once it is over. */
    if (shard->taken.count == 0)
        buf_free(&shard->taken.bytes);
    return shard->taken.count;
}

static void list_frames(struct batch *batch, struct span bytes) {
    while (bytes.len) {
        struct frame_head head;
        memcpy(&head, bytes.at, sizeof head);
        batch->items[batch->count++] =
            (struct batch_item){head.id, {bytes.at + sizeof head, head.len}};
        batch->note_count += head.id < 0;
        bytes = span_after(bytes, sizeof head + head.len);
    }
}

static int by_id(const void *a, const void *b) {
    int64_t left = ((const struct batch_item *)a)->id, right = ((const struct batch_item *)b)->id;
    return (left > right) - (left < right);
}

void batch_sort(struct batch_item *items, size_t count) {
    qsort(items, count, sizeof *items, by_id);
}

void batch_take(struct batch *batch) {
    if (batch->count)
        return;
    size_t count = 0;
    for (size_t i = 0; i < batch->shard_count; i++)
        count += swap_buffers(&batch->shards[i]);
    if (count == 0 || count > batch->capacity) {
        free(batch->items);
        batch->items = count ? calloc(2 * count, sizeof *batch->items) : NULL;
        batch->capacity = batch->items ? 2 * count : 0;
    }
    if (!batch->items)
        return;
    for (size_t i = 0; i < batch->shard_count; i++)
        list_frames(batch, buf_span(&batch->shards[i].taken.bytes));
    /* SQLite appends far more cheaply than it inserts. */
    batch_sort(batch->items, batch->count);
}

void batch_release(struct batch *batch) {
    for (size_t i = 0; i < batch->shard_count; i++)
        batch->shards[i].taken.count = batch->shards[i].taken.bytes.len = 0;
    batch->count = batch->note_count = 0;
}

size_t batch_backlog(struct batch *batch) {
    size_t count = 0;
    for (size_t i = 0; i < batch->shard_count; i++) {
        struct shard *shard = &batch->shards[i];
        pthread_mutex_lock(&shard->lock);
        count += shard->filling.count + shard->taken.count;
        pthread_mutex_unlock(&shard->lock);
    }
    return count;
}

void batch_free(struct batch *batch) {
    for (size_t i = 0; i < batch->shard_count; i++) {
        buf_free(&batch->shards[i].filling.bytes);
        buf_free(&batch->shards[i].taken.bytes);
    }
    free(batch->shards);
    free(batch->items);
    *batch = (struct batch){0};
}
