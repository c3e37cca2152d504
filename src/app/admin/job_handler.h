/* job_handler.h: one request about jobs, while it is answered. Private to the job routes.
 * A visit holds its state and its exchange, and frees itself with its answer. It belongs to its
 * loop, but for the time that its command is with the job runner. */
#pragma once
#include "core/api/api_error.h"
#include "features/jobs/lifecycle.h"

#define JOBS_PATH "/pacer/jobs"

struct job_visit {
    struct job_command command;
    struct worker *worker;
    struct http_exchange *exchange;
    const struct http_request *request;
    struct state *state;
    const struct access_key *key;
    bool is_link, is_approver;
    struct span tenant; /* whose jobs it may see; absent for anyone's */
    struct span id;
    struct job job;
    struct buf out;
    struct arena arena;

    bool is_refused;
    enum code code;
    struct error why;
};

/* `size` is that of a zeroed struct that starts with a visit. NULL, having answered, without
 * memory. */
void *visit_new(struct worker *worker, struct http_exchange *exchange, size_t size);
/* Records why, on either thread, and returns false. */
bool visit_refuse(struct job_visit *v, enum code code, const char *format, ...) PRINTF_LIKE(3, 4);
/* Finds whose jobs it may see, by its key or its link. */
MUST_USE bool visit_identify(struct job_visit *v);
void visit_job_command(struct job_visit *v, void (*work)(struct job_command *, struct job_runner *),
                       void (*done)(struct task *));
struct job_visit *visit_of_done(struct task *done);

/* On the job runner's thread: reads `job`, or refuses. */
MUST_USE bool visit_find_job(struct job_visit *v, struct job_runner *runner);
bool visit_may_see(const struct job_visit *v, const struct job *job);
/* Adds `job` to `out`, with a fresh events_url. */
void visit_add_job(struct job_visit *v, int64_t now_us, struct span withheld);

/* Answers with the refusal or failure if there is one, and frees the visit. Else false. */
bool visit_end_if_refused(struct job_visit *v);
/* That, or else answers with `out` as JSON. */
void visit_answer(struct job_visit *v, int status, struct span headers);
/* Leaves the exchange to the caller. */
void visit_free(struct job_visit *v);

/* job_submit.c and job_streams.c. */
void visit_submit_batch(struct worker *worker, struct http_exchange *exchange);
enum job_stream { JOB_EVENTS, JOB_RESULTS, JOB_WITHHELD };
void visit_stream(struct worker *worker, struct http_exchange *exchange, struct span id,
                  enum job_stream kind);
