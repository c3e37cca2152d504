/* spool.h: traces and notes on local disk, from the writer until PostgreSQL has them.
 * They lie in segments, each with a rising number and the id of the process that made it. Those two
 * tell PostgreSQL whether it has seen a segment before.
 * Owns spool.db. Calls block, and may come from two threads: one that adds and one that takes. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "lib/db/database.h"
#include "services/store/batch.h"

#define SPOOL_FILE "spool.db"

struct spool {
    int64_t sender;         /* this process's id, above 0 */
    _Atomic int64_t traces; /* how many it holds */

    pthread_mutex_t lock; /* guards the rest */
    struct database db;
    int64_t last_number, bytes;
};

/* What one transaction sends: some consecutive segments of one sender. Owns its items' bytes. */
struct spool_batch {
    int64_t sender, last_number;
    struct batch_item *notes, *traces; /* notes in their order, traces by id */
    size_t note_count, trace_count;
    size_t unreadable; /* traces in segments that were damaged */
    struct buf bytes;
};

/* The caller holds the directory's lock, and closes it even after a failure. */
MUST_USE bool spool_open(struct spool *spool, const char *data_dir, struct error *error);
void spool_close(struct spool *spool);

/* Adds all of the batch's items or none. It is full at `max_bytes`, which may be NONE. */
MUST_USE bool spool_add(struct spool *spool, const struct batch *batch, int64_t max_bytes,
                        struct error *error);
/* The sender of the oldest segment, or NONE. */
int64_t spool_next_sender(struct spool *spool);
/* Copies that sender's oldest segments after number `applied`. With none, `last_number` is
 * `applied`. Free the batch even after a failure. */
MUST_USE bool spool_load(struct spool *spool, int64_t sender, int64_t applied,
                         struct spool_batch *batch, struct error *error);
/* Removes the sender's segments up to that number. Returns how many traces they held, or NONE. */
int64_t spool_remove(struct spool *spool, int64_t sender, int64_t last_number, struct error *error);
void spool_batch_free(struct spool_batch *batch);

/* The series of request ids that this node was last given, or NONE. */
int64_t spool_series(struct spool *spool);
void spool_keep_series(struct spool *spool, int64_t series);
