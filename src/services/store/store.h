/* store.h: writes traces and their rollups to the data directory, and holds its lock.
 * Owns one writer thread, which commits about every 500 ms: to SQLite, or to the spool from which
 * a second thread feeds PostgreSQL (shipper.h). Open and close from the main thread. */
#pragma once
#include "core/config/config.h"
#include "core/trace/trace.h"
#include "lib/base/digest.h"
#include "lib/base/error.h"
#include "services/store/notes.h"

struct store;

/* Where the configuration keeps its data. Borrows from it. */
static inline struct location location_of(const struct config *config) {
    return (struct location){config->data_dir, config->cluster.postgres};
}

struct store_counts {
    int64_t written, dropped;
    bool failing; /* the last commit did not succeed */

    bool is_shared;  /* the rest is about PostgreSQL */
    bool is_cut_off; /* it refuses, or does not answer */
    int64_t waiting; /* traces that are only on local disk so far */
};

typedef bool store_preparer(const char *data_dir, struct error *error);
/* Creates the directory, takes its lock, runs `prepare` and migrates the database. `shards` is the
 * number of threads that will add traces. */
struct store *store_open(const struct location *location, const struct retention *retention,
                         size_t shards, store_preparer *prepare, struct error *error);
/* Copies the trace into a bounded queue, or counts it as dropped. It never waits for the disk.
 * Each shard belongs to one thread. */
void store_add(struct store *store, size_t shard, const struct trace *trace);
/* The same for a note, from any thread. False if it was dropped. */
bool store_add_note(struct store *store, size_t shard, enum note_kind kind, struct span note);
/* Sets `*agreed` to the cluster's secret, now or when PostgreSQL first answers. The secret lasts
 * until store_close, as `agreed` must. */
void store_share_secret(struct store *store, const struct digest *_Atomic *agreed);
/* Any thread. */
void store_set_retention(struct store *store, const struct retention *retention);
struct store_counts store_counts(struct store *store);
/* Writes all that was added, and returns the final counts. */
struct store_counts store_close(struct store *store);
