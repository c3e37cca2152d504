#include "features/jobs/batch_view.h"

#include <inttypes.h>

#include "core/trace/request_id.h"
#include "features/jobs/batch_input.h"
#include "lib/json/write.h"

/* These two each start with a comma. */
static void add_text(struct buf *out, const char *name, struct span text) {
    buf_printf(out, ",\"%s\":", name);
    jwrite_string(out, text.len ? text : SPAN_NONE);
}

static void add_time(struct buf *out, const char *name, int64_t us) {
    if (us == NONE)
        buf_printf(out, ",\"%s\":null", name);
    else
        buf_printf(out, ",\"%s\":%" PRId64, name, us / 1000000);
}

static const char *batch_view_status(const struct job *job, const struct job_batch *batch) {
    bool is_finished = batch->stage == BATCH_FINISHED;
    if (job->total == 0)
        return "failed";
    if (!job_has_ended(job))
        return job->state == JOB_QUEUED ? "validating" : "in_progress";
    if (job->state == JOB_CANCELLED)
        return is_finished ? "cancelled" : "cancelling";
    return !is_finished ? "finalizing" : job->state == JOB_EXPIRED ? "expired" : "completed";
}

static void add_times(struct buf *out, const struct job *job, const struct job_batch *batch) {
    struct span status = span_of(batch_view_status(job, batch));
    bool is_cancelled = job->state == JOB_CANCELLED;
    add_time(out, "created_at", job->created_us);
    add_time(out, "in_progress_at", job->started_us);
    add_time(out, "expires_at", batch->expires_us);
    add_time(out, "finalizing_at", job->total && !is_cancelled ? job->ended_us : NONE);
    add_time(out, "completed_at", span_is(status, "completed") ? batch->finished_us : NONE);
    add_time(out, "failed_at", job->total ? NONE : job->ended_us);
    add_time(out, "expired_at", span_is(status, "expired") ? batch->finished_us : NONE);
    add_time(out, "cancelling_at", is_cancelled ? job->ended_us : NONE);
    add_time(out, "cancelled_at", is_cancelled ? batch->finished_us : NONE);
}

/* A script that reads only the output would miss a spend limit, so that is told here too. */
static void add_errors(struct buf *out, const struct job *job, const struct job_batch *batch) {
    const char *spent = code_name(CODE_SPEND_LIMIT_REACHED);
    bool met_limit = strstr(job->errors, spent) != NULL;
    if (!batch->errors.len && !met_limit) {
        buf_add_text(out, ",\"errors\":null");
        return;
    }
    buf_add_text(out, ",\"errors\":{\"object\":\"list\",\"data\":[");
    buf_add(out, batch->errors);
    if (met_limit)
        batch_input_add_error(out, spent, NONE, NULL,
                              "A spend limit refused some requests. The error file lists them.");
    buf_add_text(out, "]}");
}

static void add_counts(struct buf *out, const struct job *job) {
    bool has_ended = job_has_ended(job);
    int64_t completed = job->done - job->failed - (has_ended ? 0 : job->withheld);
    buf_printf(out,
               ",\"request_counts\":{\"total\":%" PRId64 ",\"completed\":%" PRId64
               ",\"failed\":%" PRId64 "}",
               job->total, completed, has_ended ? job->total - completed : job->failed);
    buf_printf(out,
               ",\"usage\":{\"input_tokens\":%" PRId64 ",\"output_tokens\":%" PRId64
               ",\"total_tokens\":%" PRId64 ",\"input_tokens_details\":{\"cached_tokens\":%" PRId64
               "},\"output_tokens_details\":{\"reasoning_tokens\":%" PRId64 "}}",
               job->input_tokens, job->output_tokens, job->input_tokens + job->output_tokens,
               job->cached_tokens, job->reasoning_tokens);
}

void batch_view_add(struct buf *out, const struct job *job, const struct job_batch *batch) {
    bool has_files = batch->stage == BATCH_FINISHED;
    buf_printf(out,
               "{\"id\":\"" BATCH_ID_PREFIX "%s\",\"object\":\"batch\",\"status\":\"%s\","
               "\"completion_window\":\"" BATCH_WINDOW "\"",
               job_id_digits(job), batch_view_status(job, batch));
    add_text(out, "endpoint", batch->endpoint);
    add_text(out, "model", batch->model);
    add_text(out, "input_file_id", batch->input_file);
    add_text(out, "output_file_id", has_files ? batch->output_file : SPAN_NONE);
    add_text(out, "error_file_id", has_files ? batch->error_file : SPAN_NONE);
    add_errors(out, job, batch);
    add_times(out, job, batch);
    add_counts(out, job);
    buf_add_text(out, ",\"metadata\":");
    buf_add(out, batch->metadata.len ? batch->metadata : SPAN("null"));
    buf_printf(out, ",\"pacer_job\":\"%s\"}", job->id);
}

void batch_view_add_file(struct buf *out, const struct stored_file *file, int64_t retention_us) {
    buf_printf(out,
               "{\"id\":\"%s\",\"object\":\"file\",\"purpose\":\"%s\",\"bytes\":%" PRId64
               ",\"status\":\"processed\",\"status_details\":null",
               file->id, file_purpose_names[file->purpose], file->bytes);
    add_text(out, "filename", span_of(file->name));
    add_time(out, "created_at", file->created_us);
    add_time(out, "expires_at", file_end_us(file, retention_us));
    buf_add_char(out, '}');
}

static void start_line(struct buf *out, const struct job *job, int64_t item,
                       struct span custom_id) {
    buf_printf(out, "{\"id\":\"batch_req_%s%05" PRIx64 "\",\"custom_id\":%.*s,\"response\":",
               job_id_digits(job), item, SPAN_ARG(custom_id));
}

void batch_view_add_result(struct buf *out, const struct job *job,
                           const struct job_result *result) {
    char id[REQUEST_ID_TEXT_SIZE] = "";
    if (result->request_id > 0)
        request_id_format(result->request_id, id);
    start_line(out, job, result->item, result->custom_id);
    buf_printf(out, "{\"request_id\":\"%s\",\"status_code\":", id);
    view_add_status_and_body(out, job, result);
    buf_add_text(out, "},\"error\":null}\n");
}

void batch_view_add_unrun(struct buf *out, const struct job *job, int64_t item,
                          struct span custom_id) {
    bool is_cancelled = job->state == JOB_CANCELLED;
    start_line(out, job, item, custom_id);
    buf_printf(out,
               "null,\"error\":{\"code\":\"%s\",\"message\":\"This request had no answer when "
               "%s.\"}}\n",
               is_cancelled ? "batch_cancelled" : "batch_expired",
               is_cancelled ? "the batch was cancelled" : "the completion window ended");
}
