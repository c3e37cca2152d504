#include "features/jobs/lifecycle.h"

#include <inttypes.h>

#include "features/jobs/batch_rows.h"
#include "features/jobs/view.h"
#include "lib/base/log.h"
#include "services/runs/run_link.h"

#define PAUSE_US (30 * INT64_C(86400000000))

static bool is_kept(const struct job_runner *runner, const struct job *job) {
    return !job_has_ended(job) || job->ended_us + runner->retention_us > runner->now_us;
}

bool lifecycle_find(struct job_runner *runner, struct span id, struct job *job) {
    return job_load(&runner->db, id, job) && is_kept(runner, job);
}

static void sum_up_errors(struct job_runner *runner, struct job *job) {
    struct buf errors = buf_with_limit(sizeof job->errors);
    if (job->withheld && job->state != JOB_SUCCEEDED)
        buf_printf(&errors, "%s=%" PRId64 " ", view_denial(job).code.at, job->withheld);
    if (job->failed)
        job_results_add_errors(&runner->db, job, &errors);
    JOB_SET(job->errors, buf_span(&errors));
    buf_free(&errors);
}

/* Always through the same loop, so that the decision cannot overtake the question. */
static void tell_run(struct job_runner *runner, const struct job *job) {
    bool is_pending = job->state == JOB_AWAITING_APPROVAL;
    if (!job->run[0] || job->asked_us == NONE || !runner->host_count)
        return;
    run_send_approval(
        &runner->hosts[0].worker->runs,
        &(struct run_approval){.tenant = span_of(job->tenant),
                               .run = span_of(job->run),
                               .job = span_of(job->id),
                               .job_created_us = job->created_us,
                               .start_us = job->asked_us,
                               .end_us = is_pending ? job->expires_us
                                                    : MIN(job->ended_us, job->expires_us),
                               .is_pending = is_pending,
                               .was_denied = !is_pending && job->state != JOB_SUCCEEDED});
}

static void end(struct job_runner *runner, struct job *job, enum job_state state) {
    if (job->done < job->total) { /* erasing many requests takes long, so that comes after */
        job_claims_drop(&runner->db, job);
        runner->must_review = runner->must_sweep = true;
    }
    job->state = state;
    job->claimed = job->request_bytes = 0;
    job->ended_us = runner->now_us;
    sum_up_errors(runner, job);
    if (state != JOB_SUCCEEDED)
        job->failed += job->withheld;
    if (job->is_batch)
        batch_begin_writing(&runner->db, job);
    job_announce(runner, job);
    tell_run(runner, job);
    job_save(&runner->db, job);
}

void lifecycle_save(struct job_runner *runner, struct job *job) {
    bool is_through = job->state == JOB_RUNNING && job->done == job->total;
    if (is_through && !job->withheld) {
        end(runner, job, job->failed == job->total || job->given_up ? JOB_FAILED : JOB_SUCCEEDED);
        return;
    }
    if (is_through) {
        job->state = JOB_AWAITING_APPROVAL;
        job->asked_us = runner->now_us;
        job->expires_us = runner->now_us + job->approval_ms * 1000;
        job_announce(runner, job);
        tell_run(runner, job);
    }
    job_save(&runner->db, job);
}

void lifecycle_end_wait(struct job *job) {
    job->stalled_us = NONE;
    memset(job->waited_us, 0, sizeof job->waited_us);
}

void lifecycle_pause(struct job_runner *runner, struct job *job) {
    if (job->state != JOB_RUNNING)
        return;
    job->state = JOB_PAUSED;
    job->expires_us = runner->now_us + PAUSE_US;
    job_announce(runner, job);
    log_line(LOG_WARNING,
             "%s is paused, as its key \"%s\" is not configured. Go on with: pacer jobs resume %s",
             job->id, job->key, job->id);
}

bool lifecycle_resume(struct job_runner *runner, struct span key, bool outlives_key,
                      struct job *job) {
    char id[JOB_ID_SIZE];
    memcpy(id, job->id, sizeof id);
    database_begin(&runner->db);
    bool is_paused = job_load(&runner->db, span_of(id), job) && job->state == JOB_PAUSED;
    if (is_paused) {
        job->state = JOB_RUNNING;
        job->expires_us = NONE;
        job->outlives_key = outlives_key;
        lifecycle_end_wait(job);
        job_save(&runner->db, job);
    }
    if (!database_commit(&runner->db) || !is_paused)
        return false;
    log_line(LOG_INFO, "%s was resumed%s%.*s", job->id, key.len ? " with the key " : "",
             SPAN_ARG(key));
    loop_post(runner->loop, &runner->turn);
    return true;
}

void lifecycle_expire(struct job_runner *runner) {
    struct statement *rows = job_query_overdue(&runner->db, runner->now_us);
    for (struct job job; job_step(rows, &job);)
        end(runner, &job, JOB_EXPIRED);
    statement_free(rows);
}

/* Returns whether the job has ended by it. */
static bool decide(struct job_runner *runner, const struct decision *decision, struct job *job) {
    bool awaits = job->state == JOB_AWAITING_APPROVAL;
    if (awaits && job->expires_us <= runner->now_us) {
        end(runner, job, JOB_EXPIRED);
        return true;
    }
    if (decision->state == JOB_CANCELLED ? job_has_ended(job) : !awaits)
        return false;
    job->decided_us = runner->now_us;
    JOB_SET(job->decided_by, decision->key);
    JOB_SET(job->decided_for, decision->user);
    JOB_SET(job->reason, decision->reason);
    end(runner, job, decision->state);
    return true;
}

bool lifecycle_decide(struct job_runner *runner, const struct decision *decision, struct job *job) {
    char id[JOB_ID_SIZE];
    memcpy(id, job->id, sizeof id);
    database_begin(&runner->db);
    runner->now_us = clock_unix_us();
    bool has_ended = job_load(&runner->db, span_of(id), job) && decide(runner, decision, job);
    if (!database_commit(&runner->db) || !has_ended)
        return false;
    if (job->state != JOB_EXPIRED && job->state != JOB_CANCELLED)
        log_line(LOG_INFO, "%s was %s%s%s", job->id, view_decision(job),
                 job->decided_by[0] ? " with the key " : "", job->decided_by);
    loop_post(runner->loop, &runner->turn);
    return true;
}
