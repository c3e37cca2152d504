/* batch_rows.h: what a job has beside its own row if it is a batch of OpenAI's Batch API.
 * On the connection's thread. Failures stay in the connection. Times are Unix microseconds. */
#pragma once
#include "features/jobs/file_rows.h"
#include "lib/base/arena.h"

/* Takes the place of "job_" in its job's id. */
#define BATCH_ID_PREFIX "batch_pacer"
#define BATCH_WINDOW "24h"
#define BATCH_WINDOW_US (24 * INT64_C(3600000000))

/* Stored on disk, and spelled as numbers in SQL. */
enum batch_stage {
    BATCH_RUNNING,
    BATCH_WRITING, /* its job has ended, and the results are being moved into files */
    BATCH_FINISHED
};

/* While jobs are copied from another database, a batch's row comes before its job's. */
#define BATCHES_AT(stage)                                                                          \
    " FROM job_batches WHERE stage = " #stage " AND EXISTS (SELECT 1 FROM jobs WHERE id = job)"
#define BATCHES_RUNNING BATCHES_AT(0)
#define BATCHES_WRITING BATCHES_AT(1)

/* Borrows its text, which is empty where it is not set. */
struct job_batch {
    int64_t stage, expires_us, finished_us, output_life_s;
    struct span endpoint, input_file, output_file, error_file;
    struct span model;
    struct span metadata; /* a JSON object */
    struct span errors;   /* of its input: JSON objects with commas between */
};

void batch_insert(struct database *db, const struct job *job, const struct job_batch *batch);
/* The text goes in the arena. False if the row has been deleted. */
bool batch_load(struct database *db, const struct job *job, struct arena *arena,
                struct job_batch *batch);
/* Its stage and files. */
void batch_save(struct database *db, const struct job *job, const struct job_batch *batch);
void batch_begin_writing(struct database *db, const struct job *job);
/* Reads the job of one batch that is at BATCH_WRITING. */
bool batch_find_writing(struct database *db, struct job *job);
