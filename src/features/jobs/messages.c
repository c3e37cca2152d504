/* A job's webhook messages. Each is written in the transaction that changes the job's state. */
#include <inttypes.h>

#include "features/jobs/runner.h"
#include "features/jobs/view.h"

#define MESSAGE_MAX (64 * KIB)

/* The lease is longer than all claimed messages can take at one webhook. */
const struct outbox_rules job_outbox_rules = {.table = "job_notices",
                                              .subject = "a job's message",
                                              .times = {.timeout_ms = 15000, .drain_ms = 3000},
                                              .lease_ms = 300000};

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
