/* job_handler.h: one request about jobs. Private to the job routes.
 * It belongs to its loop, but for the time that its command is with the job runner. */
#pragma once
#include "app/admin/handler.h"
#include "features/jobs/lifecycle.h"

#define JOBS_PATH "/pacer/jobs"

struct job_handler;
/* On the job runner's thread. */
typedef void job_work(struct job_handler *j, struct job_runner *runner);

struct job_handler {
    struct handler handler;
    struct job_command command;
    job_work *work;
    bool is_approver;
    struct span tenant; /* whose jobs it may see; absent for anyone's */
    struct job job;
    struct job_filter filter; /* of a list */
    struct decision decision; /* of a cancellation, approval or rejection */
};

/* Finds whose jobs it may see, by its key or its link. */
MUST_USE bool job_handler_identify(struct job_handler *j);
/* Runs `work`, and then the step. A failure of the tables is an API error. */
bool job_handler_ask(struct job_handler *j, job_work *work, handler_step *then);

/* On the job runner's thread: reads `job`, or refuses. */
MUST_USE bool job_handler_find(struct job_handler *j, struct job_runner *runner);
bool job_handler_may_use(const struct job_handler *j, const char *workflow);
bool job_handler_may_see(const struct job_handler *j, const struct job *job);
/* Adds `job` to the body, with a fresh events_url. */
void job_handler_add_job(struct job_handler *j, int64_t now_us, struct span withheld);
