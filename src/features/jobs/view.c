#include "features/jobs/view.h"

#include <inttypes.h>
#include <math.h>

#include "core/policy/budget/job_policy.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "core/trace/trace.h"
#include "features/jobs/batch_rows.h"
#include "lib/base/clock.h"

/* These three each start with a comma. */
static void add_text(struct buf *out, const char *name, const char *text) {
    buf_printf(out, ",\"%s\":", name);
    form_add_string_or_null(out, text && text[0] ? span_of(text) : SPAN_NONE);
}

static void add_time(struct buf *out, const char *name, int64_t us) {
    char text[CLOCK_TEXT_SIZE] = "";
    if (us != NONE)
        clock_format(us, text);
    add_text(out, name, text);
}

static void add_number(struct buf *out, const char *name, double number, int decimals) {
    buf_printf(out, ",\"%s\":", name);
    form_add_decimal(out, number, decimals);
}

const char *view_decision(const struct job *job) {
    if (!job->withheld || !job_has_ended(job))
        return NULL;
    return job->state == JOB_SUCCEEDED ? "approved" : job_state_names[job->state];
}

const char *view_waiting_on(const struct job *job) {
    if (job->state == JOB_PAUSED)
        return "key_removed";
    return job->state == JOB_RUNNING && job->stalled_us != NONE ? job->setback : NULL;
}

struct api_error view_denial(const struct job *job) {
    if (job->state == JOB_REJECTED)
        return (struct api_error){.status = 403,
                                  .code = SPAN("approval_rejected"),
                                  .message = SPAN("An approver rejected this answer.")};
    if (job->state == JOB_EXPIRED)
        return (struct api_error){.status = 403,
                                  .code = SPAN("approval_expired"),
                                  .message =
                                      SPAN("Nobody approved this answer within approval.expires.")};
    return (struct api_error){.status = 403,
                              .code = SPAN("approval_cancelled"),
                              .message = SPAN("The job was cancelled before it was approved.")};
}

static double seconds_left(const struct job *job, int64_t now_us) {
    if (job->state != JOB_RUNNING || job_is_held_up(job))
        return job_has_ended(job) ? 0 : NAN;
    struct job_progress progress = {job->total,        job->done,
                                    job->claimed,      job->started_us,
                                    job->last_done_us, {job->pace_us, job->pace_samples}};
    int64_t us = job_time_left_us(&progress, now_us);
    return us == NONE ? NAN : (double)us / 1e6;
}

static void add_error(struct buf *out, const struct job *job) {
    struct span errors = span_of(job->errors);
    struct api_error error = view_denial(job);
    if (job->total == 0) {
        error.code = SPAN("invalid_file");
        error.message = SPAN("Its input file is not valid. The batch's errors name the lines.");
    } else if (job->state == JOB_FAILED) {
        error.code = span_cut(&errors, '=');
        error.message = job->given_up
                            ? SPAN("Items failed because what they waited for did not end in "
                                   "time. The results say which: submit those again.")
                            : SPAN("No item succeeded. The results give each one's error.");
    } else if (job->state == JOB_EXPIRED && job->done < job->total && job->is_batch) {
        error.code = SPAN("batch_expired");
        error.message = SPAN("Its completion window ended first.");
    } else if (job->state == JOB_EXPIRED && job->done < job->total) {
        error.code = SPAN("pause_expired");
        error.message = SPAN("Its key was removed, and no admin resumed it in time.");
    } else if (job->state != JOB_REJECTED && job->state != JOB_EXPIRED) {
        buf_add_text(out, ",\"error\":null");
        return;
    }
    buf_add_text(out, ",\"error\":{\"code\":");
    form_add_string(out, error.code);
    add_text(out, "message", error.message.at);
    buf_add_char(out, '}');
}

static void add_summary(struct buf *out, const struct job *job) {
    if (!job_has_ended(job)) {
        buf_add_text(out, ",\"summary\":null");
        return;
    }
    buf_printf(out,
               ",\"summary\":{\"succeeded\":%" PRId64 ",\"failed\":%" PRId64 ",\"not_run\":%" PRId64
               ",\"input_tokens\":%" PRId64 ",\"output_tokens\":%" PRId64,
               job->done - job->failed, job->failed, job->total - job->done, job->input_tokens,
               job->output_tokens);
    add_number(out, "duration_s", (double)MAX(job->ended_us - job->created_us, 0) / 1e6, 3);
    buf_add_text(out, ",\"errors\":{");
    for (struct span rest = span_of(job->errors); rest.len;) {
        struct span count = span_cut(&rest, ' ');
        form_add_string(out, span_cut(&count, '='));
        buf_printf(out, ":%.*s%s", SPAN_ARG(count), rest.len ? "," : "");
    }
    buf_add_text(out, "}}");
}

static void add_approval(struct buf *out, const struct job *job, struct span items) {
    if (!job->withheld) {
        buf_add_text(out, ",\"approval\":null");
        return;
    }
    buf_printf(out, ",\"approval\":{\"withheld\":%" PRId64, job->withheld);
    add_time(out, "requested_at", job->asked_us);
    add_time(out, "expires_at", job->asked_us == NONE ? NONE : job->expires_us);
    add_text(out, "decision", view_decision(job));
    add_time(out, "decided_at", job->decided_us);
    add_text(out, "decided_by", job->decided_by);
    add_text(out, "user", job->decided_for);
    add_text(out, "reason", job->reason);
    if (items.at)
        buf_printf(out, ",\"items\":[%.*s]", SPAN_ARG(items));
    buf_add_char(out, '}');
}

void view_add_job(struct buf *out, const struct job *job, int64_t now_us,
                  const struct view_extras *extras) {
    buf_printf(out, "{\"id\":\"%s\",\"state\":\"%s\"", job->id, job_state_names[job->state]);
    add_text(out, "workflow", job->workflow);
    add_text(out, "tenant", job->tenant);
    add_text(out, "run", job->run);
    if (job->is_batch)
        buf_printf(out, ",\"batch\":\"" BATCH_ID_PREFIX "%s\"", job_id_digits(job));
    buf_printf(out,
               ",\"total\":%" PRId64 ",\"done\":%" PRId64 ",\"failed\":%" PRId64
               ",\"parallel\":%" PRId64,
               job->total, job->done, job->failed, job->parallel);
    add_number(out, "eta_s", seconds_left(job, now_us), 2);
    add_number(out, "cost_usd", job->unpriced ? NAN : (double)job->cost_nanos / 1e9, 9);
    add_text(out, "waiting_on", view_waiting_on(job));
    add_time(out, "expires_at", job->state == JOB_PAUSED ? job->expires_us : NONE);
    add_time(out, "created_at", job->created_us);
    add_time(out, "started_at", job->started_us);
    add_time(out, "ended_at", job->ended_us);
    add_error(out, job);
    add_approval(out, job, extras->withheld);
    add_summary(out, job);
    if (extras->events_url.at)
        buf_printf(out, ",\"events_url\":\"%.*s\"", SPAN_ARG(extras->events_url));
    buf_add_char(out, '}');
}

void view_add_sentence(struct buf *out, const struct job *job) {
    buf_printf(out, "The job %s (workflow %s, tenant %s) ", job->id, job->workflow, job->tenant);
    if (job->state == JOB_AWAITING_APPROVAL)
        buf_printf(out, "needs approval. See: pacer jobs show %s", job->id);
    else if (job->state == JOB_PAUSED)
        buf_printf(out, "is paused, as its key was removed. Go on with: pacer jobs resume %s",
                   job->id);
    else
        buf_printf(out, "has ended as %s: %" PRId64 " of %" PRId64 " items succeeded.",
                   job->state == JOB_SUCCEEDED && job->failed ? "partly failed"
                                                              : job_state_names[job->state],
                   job->done - job->failed, job->total);
}

static void start_item(struct buf *out, const struct job_result *result) {
    buf_printf(out, "{\"index\":%" PRId64 ",\"custom_id\":", result->item);
    buf_add(out, result->custom_id.len ? result->custom_id : SPAN("null"));
    char id[REQUEST_ID_TEXT_SIZE] = "";
    if (result->request_id > 0)
        request_id_format(result->request_id, id);
    add_text(out, "request_id", id);
    const char *before = ",\"degraded\":[";
    for (int how = 0; how < DEGRADATION_COUNT; how++) {
        if (result->degraded & DEGRADED_BIT(how)) {
            buf_printf(out, "%s\"%s\"", before, degradation_names[how]);
            before = ",";
        }
    }
    buf_add_text(out, before[1] ? "" : "]");
}

bool view_is_denied(const struct job *job, const struct job_result *result) {
    return result->withheld && job->state != JOB_SUCCEEDED;
}

void view_add_status_and_body(struct buf *out, const struct job *job,
                              const struct job_result *result) {
    bool is_denied = view_is_denied(job, result);
    struct api_error denial = view_denial(job);
    buf_printf(out, "%" PRId64 ",\"body\":", is_denied ? denial.status : result->status);
    if (is_denied)
        api_error_write_body(out, API_CHAT, &denial, SPAN_NONE);
    else
        buf_add(out, result->body);
}

void view_add_result(struct buf *out, const struct job *job, const struct job_result *result) {
    if (result->withheld && !job_has_ended(job))
        return;
    start_item(out, result);
    buf_add_text(out, ",\"status\":");
    view_add_status_and_body(out, job, result);
    buf_add_text(out, "}\n");
}

void view_add_withheld(struct buf *out, const struct job_result *result) {
    start_item(out, result);
    buf_add_text(out, ",\"tool_calls\":[");
    buf_add(out, result->tool_calls);
    buf_add_text(out, "],\"body\":");
    buf_add(out, result->body);
    buf_add_char(out, '}');
}
