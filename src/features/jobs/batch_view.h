/* batch_view.h: files, batches and their lines in the forms of OpenAI's API. Pure functions. */
#pragma once
#include "features/jobs/batch_rows.h"
#include "features/jobs/view.h"

/* Each adds one JSON object. */
void batch_view_add(struct buf *out, const struct job *job, const struct job_batch *batch);
void batch_view_add_file(struct buf *out, const struct stored_file *file, int64_t retention_us);

/* Each adds a line of an output or error file. */
void batch_view_add_result(struct buf *out, const struct job *job, const struct job_result *result);
void batch_view_add_unrun(struct buf *out, const struct job *job, int64_t item,
                          struct span custom_id);
