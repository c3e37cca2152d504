/* What the loops ask of the office: work with the tables, and seats for streams. */
#include "features/jobs/thread.h"
#include "lib/base/log.h"

enum { PETITIONS_MAX = 8192, SEATS = 4096, TENANT_SEATS = 1024 };

/* A server that has failed may make each further try wait, so only the turns ask it again. */
static bool is_cut_off(const struct jobs *jobs, struct petition *petition) {
    if (jobs->office.is_shared && jobs->failing) {
        petition->failed = true;
        error_format(&petition->why, "PostgreSQL, which keeps the jobs, cannot be reached");
    }
    return petition->failed;
}

static void take_failure(struct jobs *jobs, struct petition *petition) {
    static _Atomic int64_t logged_at;
    struct office *office = &jobs->office;
    struct span cause = span_of(office->db.error.message);
    bool is_full = span_contains(cause, "is full") || span_contains(cause, "No space") ||
                   span_contains(cause, "too large");
    petition->failed = true;
    error_format(&petition->why, is_full ? JOBS_DISK_IS_FULL
                                         : "the file of jobs cannot be used; pacer's log says why");
    if (office->is_shared || !jobs->is_open)
        jobs_note_failure(jobs);
    else if (log_is_due(&logged_at))
        log_line(LOG_ERROR, "a request about jobs was refused: %s", cause.at);
    office->may_have_lost_drafts = true;
    jobs_owe_scrub(jobs, 0);
    is_cut_off(jobs, petition);
    loop_post(office->loop, &office->turn);
}

/* The timer lets the mailbox be read first. */
static void wait_in_slow_lane(struct jobs *jobs, struct petition *petition) {
    list_append(&jobs->slow_lane, &petition->task.link);
    timer_wake_by(jobs->office.loop, &jobs->slow_timer, clock_now());
}

static void serve(struct petition *petition) {
    struct jobs *jobs = petition->jobs;
    struct office *office = &jobs->office;
    if (!jobs->is_wanted)
        loop_post(office->loop, &office->turn);
    jobs->is_wanted = true;
    if (!is_cut_off(jobs, petition)) {
        if (jobs_open_tables(jobs))
            petition->work(petition, office);
        if (office->db.failed)
            take_failure(jobs, petition);
    }
    if (petition->goes_on && !petition->failed) {
        wait_in_slow_lane(jobs, petition);
        return;
    }
    jobs->petitions--;
    loop_send(petition->loop, &petition->done);
}

static void hear(struct task *task) {
    struct petition *petition = CONTAINER_OF(task, struct petition, task);
    if (petition->is_slow)
        wait_in_slow_lane(petition->jobs, petition);
    else
        serve(petition);
}

void petitions_hear_slow(struct task *task) {
    struct jobs *jobs = CONTAINER_OF(task, struct jobs, slow_task);
    struct link *first = list_shift(&jobs->slow_lane);
    if (first)
        serve(CONTAINER_OF(first, struct petition, task.link));
    if (!list_is_empty(&jobs->slow_lane))
        timer_wake_by(jobs->office.loop, &jobs->slow_timer, clock_now());
}

void jobs_petition(struct jobs *jobs, struct loop *loop, struct petition *petition) {
    petition->jobs = jobs;
    petition->loop = loop;
    petition->task.run = hear;
    if ((petition->failed = jobs->petitions >= PETITIONS_MAX))
        error_format(&petition->why, "too many requests about jobs are waiting");
    if (is_cut_off(jobs, petition)) {
        loop_post(loop, &petition->done);
        return;
    }
    jobs->petitions++;
    loop_send(jobs->office.loop, &petition->task);
}

bool jobs_are_failing(const struct jobs *jobs) {
    return jobs->failing;
}

void jobs_leave_seat(struct jobs *jobs, struct span tenant) {
    jobs->seats--;
    jobs->tenant_seats[span_hash(tenant) % OFFICE_TENANT_SLOTS]--;
}

bool jobs_take_seat(struct jobs *jobs, struct span tenant) {
    bool fits = ++jobs->seats <= SEATS;
    fits &= ++jobs->tenant_seats[span_hash(tenant) % OFFICE_TENANT_SLOTS] <= TENANT_SEATS;
    if (!fits)
        jobs_leave_seat(jobs, tenant);
    return fits;
}

int64_t jobs_seats_taken(const struct jobs *jobs) {
    return jobs->seats;
}
