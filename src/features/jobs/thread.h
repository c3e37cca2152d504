/* thread.h: what jobs.c, which runs the job runner's thread, shares with commands.c.
 * That thread only, but for what is atomic. */
#pragma once
#include "features/jobs/runner.h"

struct jobs {
    struct job_runner runner;
    const struct config *config;
    pthread_t thread;
    bool running, is_open, is_wanted, stopping, has_moved_local;
    int64_t beat_at, paused_until, scrub_at, count_at;
    struct timer timer;
    struct task stop_task;
    struct link slow_queue; /* of commands */
    struct timer slow_timer;
    struct task slow_task;

    _Atomic int64_t retention_ms, commands, stream_slots;
    _Atomic int tenant_stream_slots[JOB_RUNNER_TENANT_SLOTS];
    _Atomic bool draining, failing;
    struct job_gauges gauges;
};

MUST_USE bool jobs_open_tables(struct jobs *jobs);
/* Puts jobs on hold for a while. */
void jobs_note_failure(struct jobs *jobs);
void jobs_owe_scrub(struct jobs *jobs, int64_t after_ms);

/* Serves one command of the slow shard. */
void job_commands_hear_slow(struct task *task);
