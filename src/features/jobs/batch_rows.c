#include "features/jobs/batch_rows.h"

#define JOB_ID SQL_TEXT(span_of(job->id))
#define COLUMNS                                                                                    \
    "stage, expires_us, finished_us, output_life_s, endpoint, input_file, output_file,"            \
    " error_file, model, metadata, errors"

void batch_insert(struct database *db, const struct job *job, const struct job_batch *batch) {
    database_change(db,
                    "INSERT INTO job_batches (job, " COLUMNS ")"
                    " VALUES (?1, 0, ?2, -1, ?3, ?4, ?5, '', '', ?6, ?7, ?8)",
                    SQL_VALUES(JOB_ID, SQL_INT(job->created_us + BATCH_WINDOW_US),
                               SQL_INT(batch->output_life_s), SQL_TEXT(batch->endpoint),
                               SQL_TEXT(batch->input_file), SQL_BLOB(batch->model),
                               SQL_BLOB(batch->metadata), SQL_BLOB(batch->errors)));
}

bool batch_load(struct database *db, const struct job *job, struct arena *arena,
                struct job_batch *batch) {
    int64_t *numbers[] = {&batch->stage, &batch->expires_us, &batch->finished_us,
                          &batch->output_life_s};
    struct span *texts[] = {&batch->endpoint,   &batch->input_file, &batch->output_file,
                            &batch->error_file, &batch->model,      &batch->metadata,
                            &batch->errors};
    struct statement *row = database_query(db, "SELECT " COLUMNS " FROM job_batches WHERE job = ?1",
                                           SQL_VALUES(JOB_ID));
    *batch = (struct job_batch){0};
    bool found = statement_step(row);
    if (found) {
        int column = 0;
        for (size_t i = 0; i < COUNT(numbers); i++)
            *numbers[i] = statement_int(row, column++);
        for (size_t i = 0; i < COUNT(texts); i++)
            *texts[i] = arena_copy(arena, statement_bytes(row, column++));
    }
    statement_free(row);
    if (arena->failed)
        database_fail(db, DATABASE_NO_MEMORY);
    return found && !db->failed;
}

void batch_save(struct database *db, const struct job *job, const struct job_batch *batch) {
    database_change(db,
                    "UPDATE job_batches SET stage = ?2, finished_us = ?3, output_file = ?4,"
                    " error_file = ?5 WHERE job = ?1",
                    SQL_VALUES(JOB_ID, SQL_INT(batch->stage), SQL_INT(batch->finished_us),
                               SQL_TEXT(batch->output_file), SQL_TEXT(batch->error_file)));
}

void batch_begin_writing(struct database *db, const struct job *job) {
    database_change(db, "UPDATE job_batches SET stage = 1 WHERE job = ?1", SQL_VALUES(JOB_ID));
}

/* The smallest goes first, so that none waits long for a large one. */
bool batch_find_writing(struct database *db, struct job *job) {
    struct statement *rows =
        database_prepare(db, "SELECT job FROM job_batches JOIN jobs ON id = job WHERE stage = 1"
                             " ORDER BY kept_bytes LIMIT 1");
    bool found = statement_step(rows) && job_load(db, statement_bytes(rows, 0), job);
    statement_free(rows);
    return found;
}
