/* What the loops ask of the job runner: work with the tables, and slots for streams. */
#include "features/jobs/runner.h"
#include "lib/base/log.h"

enum { COMMANDS_MAX = 8192, STREAM_SLOTS = 4096, TENANT_STREAM_SLOTS = 1024, READER_SLOTS = 4 };

/* A server that has failed may make each further try wait, so only the turns ask it again. */
static bool is_cut_off(const struct jobs *jobs, struct job_command *command) {
    if (jobs->runner.is_shared && jobs->failing) {
        command->failed = true;
        error_format(&command->why, "PostgreSQL, which keeps the jobs, cannot be reached");
    }
    return command->failed;
}

static void take_failure(struct jobs *jobs, struct job_command *command) {
    static _Atomic int64_t logged_at;
    struct job_runner *runner = &jobs->runner;
    struct span cause = span_of(runner->db.error.message);
    bool is_full = span_contains(cause, "is full") || span_contains(cause, "No space") ||
                   span_contains(cause, "too large");
    command->failed = true;
    error_format(&command->why, is_full ? JOBS_DISK_IS_FULL
                                        : "the file of jobs cannot be used; pacer's log says why");
    if (runner->is_shared || !jobs->is_open)
        jobs_note_failure(jobs);
    else if (log_is_due(&logged_at))
        log_line(LOG_ERROR, "a request about jobs was refused: %s", cause.at);
    runner->may_have_lost_drafts = true;
    jobs_schedule_scrub(jobs, 0);
    is_cut_off(jobs, command);
    loop_post(runner->loop, &runner->turn);
}

/* The timer lets the mailbox be read first. */
static void wait_in_slow_queue(struct jobs *jobs, struct job_command *command) {
    list_append(&jobs->slow_queue, &command->task.link);
    timer_wake_by(jobs->runner.loop, &jobs->slow_timer, clock_now());
}

static void serve(struct job_command *command) {
    struct jobs *jobs = command->jobs;
    struct job_runner *runner = &jobs->runner;
    if (!jobs->is_wanted)
        loop_post(runner->loop, &runner->turn);
    jobs->is_wanted = true;
    if (!is_cut_off(jobs, command)) {
        if (jobs_open_tables(jobs))
            command->work(command, runner);
        if (runner->db.failed)
            take_failure(jobs, command);
    }
    if (command->goes_on && !command->failed) {
        wait_in_slow_queue(jobs, command);
        return;
    }
    jobs->commands--;
    loop_send(command->loop, &command->done);
}

static void receive(struct task *task) {
    struct job_command *command = CONTAINER_OF(task, struct job_command, task);
    if (command->is_slow)
        wait_in_slow_queue(command->jobs, command);
    else
        serve(command);
}

void jobs_serve_slow_command(struct task *task) {
    struct jobs *jobs = CONTAINER_OF(task, struct jobs, slow_task);
    struct link *first = list_shift(&jobs->slow_queue);
    if (first)
        serve(CONTAINER_OF(first, struct job_command, task.link));
    if (!list_is_empty(&jobs->slow_queue))
        timer_wake_by(jobs->runner.loop, &jobs->slow_timer, clock_now());
}

void jobs_command(struct jobs *jobs, struct loop *loop, struct job_command *command) {
    command->jobs = jobs;
    command->loop = loop;
    command->task.run = receive;
    if ((command->failed = jobs->commands >= COMMANDS_MAX))
        error_format(&command->why, "too many requests about jobs are waiting");
    if (is_cut_off(jobs, command)) {
        loop_post(loop, &command->done);
        return;
    }
    jobs->commands++;
    loop_send(jobs->runner.loop, &command->task);
}

bool jobs_are_failing(const struct jobs *jobs) {
    return jobs->failing;
}

void jobs_leave_reader_slot(struct jobs *jobs) {
    jobs->large_readers--;
}

bool jobs_take_reader_slot(struct jobs *jobs) {
    bool fits = ++jobs->large_readers <= READER_SLOTS;
    if (!fits)
        jobs_leave_reader_slot(jobs);
    return fits;
}

void jobs_leave_stream_slot(struct jobs *jobs, struct span tenant) {
    jobs->stream_slots--;
    jobs->tenant_stream_slots[span_hash(tenant) % JOB_TENANT_SLOTS]--;
}

bool jobs_take_stream_slot(struct jobs *jobs, struct span tenant) {
    bool fits = ++jobs->stream_slots <= STREAM_SLOTS;
    fits &=
        ++jobs->tenant_stream_slots[span_hash(tenant) % JOB_TENANT_SLOTS] <= TENANT_STREAM_SLOTS;
    if (!fits)
        jobs_leave_stream_slot(jobs, tenant);
    return fits;
}

int64_t jobs_stream_slots_taken(const struct jobs *jobs) {
    return jobs->stream_slots;
}
