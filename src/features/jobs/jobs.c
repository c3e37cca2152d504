#include "features/jobs/jobs.h"

#include <inttypes.h>
#include <openssl/rand.h>
#include <stdlib.h>

#include "features/jobs/counts.h"
#include "features/jobs/intake.h"
#include "features/jobs/job_notices.h"
#include "features/jobs/job_transfer.h"
#include "features/jobs/lifecycle.h"
#include "features/jobs/thread.h"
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
    database_close(&jobs->office.db);
    jobs->is_open = false;
}

void jobs_owe_scrub(struct jobs *jobs, int64_t after_ms) {
    jobs->scrub_at = MIN(jobs->scrub_at, clock_after_ms(clock_now(), after_ms));
}

void jobs_note_failure(struct jobs *jobs) {
    struct office *office = &jobs->office;
    if (!atomic_exchange(&jobs->failing, true))
        log_line(LOG_ERROR, "jobs are on hold: %s", office->db.error.message);
    jobs->paused_until = clock_after_ms(clock_now(), FAILURE_PAUSE_MS);
    office->must_review = office->may_have_lost_drafts = true;
    office->peer_count = 0; /* their silence may have the same cause */
    if (office->is_shared || !jobs->is_open)
        close_tables(jobs);
}

bool jobs_open_tables(struct jobs *jobs) {
    struct office *office = &jobs->office;
    office->now_us = clock_unix_us();
    office->retention_us = jobs->retention_ms * 1000 + clock_doubt_us();
    if (jobs->is_open) {
        database_recover(&office->db);
        return !office->db.failed;
    }
    struct location location = location_of(jobs->config);
    if (database_open(&office->db, &location, &jobs_layout, DATABASE_WRITE) && !office->is_shared)
        peers_bury_all(office);
    if (!office->db.failed && office->is_shared && !jobs->has_moved_local) {
        job_transfer_local(&location, &office->db);
        jobs->has_moved_local = !office->db.failed;
        office->now_us = clock_unix_us();
    }
    jobs_owe_scrub(jobs, 0);
    office->must_sweep = true;
    return jobs->is_open = !office->db.failed;
}

/* What is deleted lives on in SQLite's log until that is emptied. So do the pages of a write that
 * found the disk full. */
static void scrub(struct jobs *jobs) {
    struct database *db = &jobs->office.db;
    jobs->scrub_at = NEVER;
    if (jobs->office.is_shared)
        return;
    database_run(db, "PRAGMA incremental_vacuum(4096)");
    database_recover(db);
    if (database_number(db, "PRAGMA wal_checkpoint(TRUNCATE)") != 0)
        jobs_owe_scrub(jobs, 0);
    database_recover(db);
}

static void erase_some(struct jobs *jobs) {
    struct office *office = &jobs->office;
    database_begin(&office->db);
    job_erase_some(&office->db, office->now_us - office->retention_us);
    if (database_commit(&office->db))
        jobs_owe_scrub(jobs, 0);
}

static void sweep_some(struct office *office) {
    database_begin(&office->db);
    bool has_more = job_sweep_some(&office->db);
    office->must_sweep = !database_commit(&office->db) || has_more;
}

static void settle_and_claim(struct jobs *jobs, const struct job_agenda *agenda) {
    struct office *office = &jobs->office;
    bool takes_work = !jobs->draining;
    bool claims = takes_work && agenda->claim_us <= office->now_us && dispatch_has_room(office);
    bool sends = takes_work && agenda->notice_us <= office->now_us && courier_has_room(office);
    bool expires = agenda->expiry_us <= office->now_us;
    if (!claims && !sends && !expires && !office->landed_count && !office->returned_count)
        return;
    database_begin(&office->db);
    office->now_us = clock_unix_us();
    job_node_beat(&office->db, office->node); /* no claim may be without its node's row */
    dispatch_book(office);
    courier_book(office);
    if (expires)
        lifecycle_expire(office);
    if (takes_work && (claims || office->landed_count))
        dispatch_claim(office);
    if (sends)
        courier_claim(office);
    bool committed = database_commit(&office->db);
    dispatch_conclude(office, committed);
    courier_conclude(office, committed);
}

static int64_t erase_time(const struct office *office, const struct job_agenda *agenda) {
    return agenda->first_end_us == NEVER ? NEVER : agenda->first_end_us + office->retention_us;
}

/* Returns the pause before the next turn. */
static int64_t do_what_is_due(struct jobs *jobs) {
    struct office *office = &jobs->office;
    if (office->is_shared && clock_now() >= jobs->beat_at) {
        peers_watch(office);
        jobs->beat_at = clock_after_ms(clock_now(), BEAT_MS);
    }
    if (office->must_review || (office->is_shared && office->flight_count))
        dispatch_review(office);
    struct job_agenda agenda = job_read_agenda(&office->db);
    if (!office->db.failed && erase_time(office, &agenda) <= office->now_us)
        erase_some(jobs);
    intake_tidy(office);
    if (office->must_sweep)
        jobs_owe_scrub(jobs, SCRUB_AFTER_MS);
    if (!office->db.failed && office->must_sweep)
        sweep_some(office);
    if (!office->db.failed && clock_now() >= jobs->scrub_at)
        scrub(jobs);
    if (office->landed_count) /* their prompts are about to be deleted */
        jobs_owe_scrub(jobs, SCRUB_AFTER_MS);
    int64_t claimed_before = office->last_token;
    if (!office->db.failed)
        settle_and_claim(jobs, &agenda);
    census_take(office);
    agenda = job_read_agenda(&office->db);
    int64_t due = office->must_sweep ? 0 : MIN(agenda.expiry_us, erase_time(office, &agenda));
    /* An item that is due and was left has no room, and a landing will make some. */
    if (!jobs->draining &&
        (agenda.claim_us > office->now_us || office->last_token > claimed_before))
        due = MIN(due, agenda.claim_us);
    if (!jobs->draining && courier_has_room(office))
        due = MIN(due, agenda.notice_us);
    return MIN(MAX((due - clock_unix_us()) / 1000 + 1, LEAST_PAUSE_MS),
               office->is_shared ? SHARED_POLL_MS : IDLE_POLL_MS);
}

static void take_turn(struct task *task) {
    struct jobs *jobs = CONTAINER_OF(task, struct jobs, office.turn);
    struct office *office = &jobs->office;
    int64_t due = jobs->is_wanted ? jobs->paused_until : NEVER;
    bool is_last = jobs->stopping && office->landed_count == office->flight_count &&
                   office->returned_count == office->courier_count;
    if (clock_now() >= due || (is_last && office->flight_count)) {
        int64_t pause_ms = jobs_open_tables(jobs) ? do_what_is_due(jobs) : 0;
        if (office->db.failed)
            jobs_note_failure(jobs);
        else if (atomic_exchange(&jobs->failing, false))
            log_line(LOG_INFO, "jobs go on");
        due = MAX(jobs->paused_until, clock_after_ms(clock_now(), pause_ms));
    }
    if (is_last)
        loop_stop(office->loop);
    else
        timer_wake_by(office->loop, &jobs->timer, due);
}

static void begin_to_stop(struct task *task) {
    struct jobs *jobs = CONTAINER_OF(task, struct jobs, stop_task);
    jobs->stopping = true;
    loop_post(jobs->office.loop, &jobs->office.turn);
}

static void *run_office(void *context) {
    struct jobs *jobs = context;
    struct office *office = &jobs->office;
    pthread_setname_np(pthread_self(), "pacer-jobs");
    loop_run(office->loop);
    if (office->flight_count)
        log_line(LOG_WARNING,
                 "%" PRId64 " job items could not be written down, and count as cut off",
                 office->flight_count);
    if (jobs->is_open && !jobs->failing) {
        database_begin(&office->db);
        job_node_bury(&office->db, office->node, NONE);
        if (database_commit(&office->db) && jobs->scrub_at != NEVER)
            scrub(jobs);
    }
    dispatch_forget(office);
    courier_forget(office);
    close_tables(jobs);
    return NULL;
}

/* A gateway that has never had a job makes no file for them, and its office sleeps. */
static bool may_have_jobs(const struct config *config) {
    return config->cluster.postgres || directory_has(config->data_dir, jobs_layout.file);
}

struct jobs *jobs_new(const struct config *config, size_t loop_count, struct error *error) {
    struct jobs *jobs = calloc(1, sizeof *jobs);
    error_format(error, "out of memory");
    if (!jobs)
        return NULL;
    struct office *office = &jobs->office;
    jobs->config = config_hold(config);
    jobs->timer.wake = &office->turn;
    jobs->stop_task.run = begin_to_stop;
    jobs->slow_timer.wake = &jobs->slow_task;
    jobs->slow_task.run = petitions_hear_slow;
    list_init(&jobs->slow_lane);
    jobs->is_wanted = may_have_jobs(config);
    jobs_configure(jobs, config);
    office->turn.run = take_turn;
    office->is_shared = config->cluster.postgres != NULL;
    list_init(&office->flights);
    list_init(&office->couriers);
    if (RAND_bytes((unsigned char *)&office->random, sizeof office->random) != 1 ||
        !(office->outposts = calloc(loop_count, sizeof *office->outposts)) ||
        !(office->loop = loop_new(error))) {
        jobs_free(jobs);
        return NULL;
    }
    office->node = (int64_t)(random_next(&office->random) >> 2) + 1;
    return jobs;
}

void jobs_add_loop(struct jobs *jobs, struct worker *worker, struct http_server *http) {
    jobs->office.outposts[jobs->office.outpost_count++] = (struct outpost){worker, http};
}

bool jobs_start(struct jobs *jobs, struct error *error) {
    timer_wake_by(jobs->office.loop, &jobs->timer, clock_now());
    int problem = pthread_create(&jobs->thread, NULL, run_office, jobs);
    jobs->running = problem == 0;
    return jobs->running || FAIL(error, "cannot start a thread: %s", strerror(problem));
}

void jobs_configure(struct jobs *jobs, const struct config *config) {
    jobs->retention_ms = config->retention.jobs_ms;
    jobs->office.storage_limit = config->limits.job_storage;
}

void jobs_drain(struct jobs *jobs) {
    if (jobs)
        jobs->draining = true;
}

void jobs_free(struct jobs *jobs) {
    if (!jobs)
        return;
    if (jobs->running) {
        loop_send(jobs->office.loop, &jobs->stop_task);
        pthread_join(jobs->thread, NULL);
    }
    if (jobs->office.loop) {
        task_cancel(&jobs->office.turn);
        timer_stop(jobs->office.loop, &jobs->timer);
    }
    loop_free(jobs->office.loop);
    free(jobs->office.outposts);
    config_release(jobs->config);
    free(jobs);
}
