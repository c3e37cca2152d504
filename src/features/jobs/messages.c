/* A job's webhook messages. Each is written in the transaction that changes the job's state. */
#include <inttypes.h>

#include "core/policy/budget/job_policy.h"
#include "features/jobs/runner.h"
#include "features/jobs/view.h"
#include "lib/base/log.h"

enum { RETRY_AFTER_MAX_MS = 60000, HTTP_GONE = 410 };
#define MESSAGE_MAX (64 * KIB)

static int64_t retry_ms(int64_t tries, const struct notifier_receipt *receipt, double jitter) {
    if (receipt->status == HTTP_GONE)
        return NONE;
    return job_message_rest_ms(tries, MIN(receipt->retry_after_ms, RETRY_AFTER_MAX_MS), jitter);
}

static void report(struct outbox *outbox, const struct outbox_message *message,
                   enum outbox_outcome outcome, const char *why) {
    (void)outbox;
    if (outcome != OUTBOX_GIVEN_UP)
        return;
    notifier_note_loss();
    log_line(LOG_WARNING, "webhook \"%s\": the message %s was given up: %s", message->webhook.at,
             message->id.at, why);
}

/* The lease is longer than all claimed messages can take at one webhook. */
const struct outbox_rules job_outbox_rules = {.table = "job_notices",
                                              .text_column = "wording",
                                              .times = {.timeout_ms = 15000, .drain_ms = 3000},
                                              .lease_ms = 300000,
                                              .retry_ms = retry_ms,
                                              .report = report};

void job_announce(struct job_runner *runner, const struct job *job) {
    if (!job->webhook[0])
        return;
    const char *state = job_state_names[job->state];
    struct buf payload = buf_with_limit(MESSAGE_MAX), text = payload, id = payload;
    char time[CLOCK_TEXT_SIZE];
    clock_format(runner->now_us, time);
    buf_printf(&id, "%s_%s", job->id, state);
    if (job->state == JOB_PAUSED) /* which can happen again */
        buf_printf(&id, "_%" PRId64, runner->now_us);
    buf_printf(&payload, "{\"type\":\"job.%s\",\"timestamp\":\"%s\",\"data\":", state, time);
    view_add_job(&payload, job, runner->now_us, &(struct view_extras){0});
    buf_add_char(&payload, '}');
    view_add_sentence(&text, job);
    if (id.failed || payload.failed || text.failed)
        database_fail(&runner->db, DATABASE_NO_MEMORY);
    outbox_add(&job_outbox_rules, &runner->db,
               &(struct outbox_message){buf_span(&id), span_of(job->webhook), buf_span(&payload),
                                        .text = buf_span(&text)});
    buf_free(&id);
    buf_free(&payload);
    buf_free(&text);
}
