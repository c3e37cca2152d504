#include "features/jobs/runner.h"

#include <inttypes.h>
#include <openssl/rand.h>
#include <stdlib.h>

#include "core/trace/request_id.h"
#include "features/jobs/intake.h"
#include "features/jobs/lifecycle.h"
#include "lib/base/log.h"
#include "lib/db/directory.h"

enum {
    BEAT_MS = 1000,
    SHARED_POLL_MS = 200, /* for what other nodes have changed */
    IDLE_POLL_MS = 1000,
    LEAST_PAUSE_MS = 5,
    FAILURE_PAUSE_MS = 500,
    SCRUB_AFTER_MS = 2000,
};

static void close_tables(struct jobs *jobs) {
    database_close(&jobs->runner.db);
    jobs->is_open = false;
}

void job_make_id(struct job_runner *runner, const char *prefix, char *id, size_t size) {
    snprintf(id, size, "%s%016" PRIx64 "%012" PRIx64, prefix, request_id_next(),
             random_next(&runner->random) >> 16);
}

void jobs_schedule_scrub(struct jobs *jobs, int64_t after_ms) {
    jobs->scrub_at = MIN(jobs->scrub_at, clock_after_ms(clock_now(), after_ms));
}

void jobs_note_failure(struct jobs *jobs) {
    struct job_runner *runner = &jobs->runner;
    if (!atomic_exchange(&jobs->failing, true))
        log_line(LOG_ERROR, "jobs are on hold: %s", runner->db.error.message);
    jobs->paused_until = clock_after_ms(clock_now(), FAILURE_PAUSE_MS);
    runner->must_review = runner->may_have_lost_drafts = true;
    runner->peer_count = 0; /* their silence may have the same cause */
    if (runner->is_shared || !jobs->is_open)
        close_tables(jobs);
}

bool jobs_open_tables(struct jobs *jobs) {
    struct job_runner *runner = &jobs->runner;
    runner->now_us = clock_unix_us();
    runner->retention_us = jobs->retention_ms * 1000 + clock_doubt_us();
    if (jobs->is_open) {
        database_recover(&runner->db);
        return !runner->db.failed;
    }
    struct location location = location_of(jobs->config);
    if (database_open(&runner->db, &location, &jobs_layout, DATABASE_WRITE) && !runner->is_shared)
        job_nodes_evict_others(runner);
    if (!runner->db.failed && runner->is_shared && !jobs->has_moved_local) {
        job_transfer_local(&location, &runner->db);
        jobs->has_moved_local = !runner->db.failed;
        runner->now_us = clock_unix_us();
    }
    jobs_schedule_scrub(jobs, 0);
    runner->must_sweep = true;
    return jobs->is_open = !runner->db.failed;
}

/* What is deleted lives on in SQLite's log until that is emptied. So do the pages of a write that
 * found the disk full. */
static void scrub(struct jobs *jobs) {
    struct database *db = &jobs->runner.db;
    jobs->scrub_at = NEVER;
    if (jobs->runner.is_shared)
        return;
    database_run(db, "PRAGMA incremental_vacuum(4096)");
    database_recover(db);
    if (database_number(db, "PRAGMA wal_checkpoint(TRUNCATE)") != 0)
        jobs_schedule_scrub(jobs, 0);
    database_recover(db);
}

static void erase_some(struct jobs *jobs) {
    struct job_runner *runner = &jobs->runner;
    database_begin(&runner->db);
    file_drop_old(&runner->db, runner->now_us - clock_doubt_us(),
                  runner->now_us - runner->retention_us);
    job_erase_some(&runner->db, runner->now_us - runner->retention_us);
    if (database_commit(&runner->db))
        jobs_schedule_scrub(jobs, 0);
}

static void sweep_some(struct job_runner *runner) {
    database_begin(&runner->db);
    bool has_more = job_sweep_some(&runner->db);
    runner->must_sweep = !database_commit(&runner->db) || has_more;
}

static void record_and_claim(struct jobs *jobs, const struct job_schedule *schedule) {
    struct job_runner *runner = &jobs->runner;
    bool takes_work = !jobs->draining;
    bool claims = takes_work && schedule->claim_us <= runner->now_us && dispatch_has_room(runner);
    bool sends =
        takes_work && schedule->message_us <= runner->now_us && outbox_has_room(&runner->outbox);
    bool expires = schedule->expiry_us <= runner->now_us;
    if (!claims && !sends && !expires && !runner->ended_count && !runner->outbox.ended)
        return;
    database_begin(&runner->db);
    runner->now_us = clock_unix_us();
    job_node_beat(&runner->db, runner->node); /* no claim may be without its node's row */
    dispatch_record(runner);
    outbox_record(&runner->outbox, runner->now_us);
    if (expires)
        lifecycle_expire(runner);
    if (takes_work && (claims || runner->ended_count))
        dispatch_claim(runner);
    if (sends)
        outbox_claim(&runner->outbox, runner->now_us);
    bool committed = database_commit(&runner->db);
    dispatch_conclude(runner, committed);
    outbox_conclude(&runner->outbox, committed);
}

static void update_gauges(struct jobs *jobs) {
    struct job_runner *runner = &jobs->runner;
    if (clock_now() < jobs->count_at)
        return;
    for (size_t i = 0; i < JOB_OPEN_STATES; i++) {
        int64_t count = job_count_in_state(&runner->db, job_open_states[i]);
        if (runner->db.failed)
            return;
        jobs->gauges.by_state[i] = count;
    }
    jobs->gauges.items_in_flight = runner->attempt_count - runner->ended_count;
    jobs->count_at = clock_now() + NS_PER_S;
}

const struct job_gauges *jobs_gauges(const struct jobs *jobs) {
    return &jobs->gauges;
}

static int64_t later_by(int64_t time_us, int64_t us) {
    return time_us == NEVER ? NEVER : time_us + us;
}

static int64_t erase_time(const struct job_runner *runner, const struct job_schedule *schedule) {
    return MIN(later_by(schedule->first_end_us, runner->retention_us),
               later_by(schedule->file_expiry_us, clock_doubt_us()));
}

/* Returns the pause before the next turn. */
static int64_t do_what_is_due(struct jobs *jobs) {
    struct job_runner *runner = &jobs->runner;
    if (runner->is_shared && clock_now() >= jobs->beat_at) {
        job_nodes_watch(runner);
        jobs->beat_at = clock_after_ms(clock_now(), BEAT_MS);
    }
    if (runner->must_review || (runner->is_shared && runner->attempt_count))
        dispatch_review(runner);
    struct job_schedule schedule = job_read_schedule(&runner->db);
    if (!runner->db.failed && erase_time(runner, &schedule) <= runner->now_us)
        erase_some(jobs);
    if (!runner->db.failed && schedule.has_output_to_write)
        batch_write_some(runner);
    intake_tidy(runner);
    if (runner->must_sweep || schedule.has_output_to_write)
        jobs_schedule_scrub(jobs, SCRUB_AFTER_MS);
    if (!runner->db.failed && runner->must_sweep)
        sweep_some(runner);
    if (!runner->db.failed && clock_now() >= jobs->scrub_at)
        scrub(jobs);
    if (runner->ended_count) /* their prompts are about to be deleted */
        jobs_schedule_scrub(jobs, SCRUB_AFTER_MS);
    int64_t claimed_before = runner->last_token;
    if (!runner->db.failed)
        record_and_claim(jobs, &schedule);
    update_gauges(jobs);
    schedule = job_read_schedule(&runner->db);
    int64_t due = runner->must_sweep || schedule.has_output_to_write
                      ? 0
                      : MIN(schedule.expiry_us, erase_time(runner, &schedule));
    /* An item that is due and was left has no room, and the end of an attempt will make some. */
    if (!jobs->draining &&
        (schedule.claim_us > runner->now_us || runner->last_token > claimed_before))
        due = MIN(due, schedule.claim_us);
    if (!jobs->draining && outbox_has_room(&runner->outbox))
        due = MIN(due, schedule.message_us);
    return MIN(MAX((due - clock_unix_us()) / 1000 + 1, LEAST_PAUSE_MS),
               runner->is_shared ? SHARED_POLL_MS : IDLE_POLL_MS);
}

static void take_turn(struct task *task) {
    struct jobs *jobs = CONTAINER_OF(task, struct jobs, runner.turn);
    struct job_runner *runner = &jobs->runner;
    int64_t due = jobs->is_wanted ? jobs->paused_until : NEVER;
    bool is_last =
        jobs->stopping && runner->ended_count == runner->attempt_count && !runner->outbox.sending;
    if (clock_now() >= due || (is_last && runner->attempt_count)) {
        int64_t pause_ms = jobs_open_tables(jobs) ? do_what_is_due(jobs) : 0;
        if (runner->db.failed)
            jobs_note_failure(jobs);
        else if (atomic_exchange(&jobs->failing, false))
            log_line(LOG_INFO, "jobs go on");
        due = MAX(jobs->paused_until, clock_after_ms(clock_now(), pause_ms));
    }
    if (is_last)
        loop_stop(runner->loop);
    else
        timer_wake_by(runner->loop, &jobs->timer, due);
}

static void begin_to_stop(struct task *task) {
    struct jobs *jobs = CONTAINER_OF(task, struct jobs, stop_task);
    jobs->stopping = true;
    notifier_drain(jobs->runner.outbox.notifier, &jobs->runner.turn);
}

static void *run_thread(void *context) {
    struct jobs *jobs = context;
    struct job_runner *runner = &jobs->runner;
    loop_run(runner->loop);
    if (runner->attempt_count)
        log_line(LOG_WARNING,
                 "%" PRId64 " job items could not be written down, and count as cut off",
                 runner->attempt_count);
    if (jobs->is_open && !jobs->failing) {
        database_begin(&runner->db);
        job_node_evict(&runner->db, runner->node, NONE);
        if (database_commit(&runner->db) && jobs->scrub_at != NEVER)
            scrub(jobs);
    }
    dispatch_forget(runner);
    close_tables(jobs);
    return NULL;
}

/* A gateway that has never had a job makes no file for them, and the runner sleeps. */
static bool may_have_jobs(const struct config *config) {
    return config->cluster.postgres || directory_has(config->data_dir, jobs_layout.file);
}

struct jobs *jobs_new(const struct config *config, size_t loop_count, struct error *error) {
    struct jobs *jobs = calloc(1, sizeof *jobs);
    error_format(error, "out of memory");
    if (!jobs)
        return NULL;
    struct job_runner *runner = &jobs->runner;
    jobs->config = config_hold(config);
    jobs->timer.wake = &runner->turn;
    jobs->stop_task.run = begin_to_stop;
    jobs->slow_timer.wake = &jobs->slow_task;
    jobs->slow_task.run = jobs_serve_slow_command;
    list_init(&jobs->slow_queue);
    jobs->is_wanted = may_have_jobs(config);
    runner->outbox = (struct outbox){&job_outbox_rules, &runner->db, .wake = &runner->turn};
    jobs_configure(jobs, config);
    runner->turn.run = take_turn;
    runner->is_shared = config->cluster.postgres != NULL;
    list_init(&runner->attempts);
    if (RAND_bytes((unsigned char *)&runner->random, sizeof runner->random) != 1 ||
        !(runner->hosts = calloc(loop_count, sizeof *runner->hosts)) ||
        !(runner->loop = loop_new(error)) || !(jobs->pool = pool_new(runner->loop)) ||
        !outbox_start(&runner->outbox, runner->loop, jobs->pool)) {
        jobs_free(jobs);
        return NULL;
    }
    runner->node = runner->outbox.node = (int64_t)(random_next(&runner->random) >> 2) + 1;
    return jobs;
}

void jobs_add_loop(struct jobs *jobs, struct worker *worker, struct http_server *http) {
    jobs->runner.hosts[jobs->runner.host_count++] = (struct item_host){worker, http};
}

bool jobs_start(struct jobs *jobs, struct error *error) {
    timer_wake_by(jobs->runner.loop, &jobs->timer, clock_now());
    return thread_start(&jobs->thread, "pacer-jobs", run_thread, jobs, error);
}

void jobs_configure(struct jobs *jobs, const struct config *config) {
    jobs->retention_ms = config->retention.jobs_ms;
    jobs->runner.storage_limit = config->limits.job_storage;
    outbox_configure(&jobs->runner.outbox, config);
}

void jobs_drain(struct jobs *jobs) {
    if (jobs)
        jobs->draining = true;
}

void jobs_free(struct jobs *jobs) {
    if (!jobs)
        return;
    if (jobs->thread.is_running)
        loop_send(jobs->runner.loop, &jobs->stop_task);
    thread_stop(&jobs->thread);
    outbox_free(&jobs->runner.outbox);
    pool_free(jobs->pool);
    if (jobs->runner.loop) {
        task_cancel(&jobs->runner.turn);
        timer_stop(jobs->runner.loop, &jobs->timer);
    }
    loop_free(jobs->runner.loop);
    free(jobs->runner.hosts);
    config_release(jobs->config);
    free(jobs);
}
