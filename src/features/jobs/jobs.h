/* jobs.h: durable work. The job runner is a thread that owns the connection to the tables of jobs.
 * It claims items, sends them to the event loops to run as calls, and records what comes back.
 * Loops reach the tables by sending it commands. */
#pragma once
#include "features/jobs/rows.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"
#include "services/store/erasure.h"

struct jobs;
struct job_runner;

/* These are for the thread that runs the server, in this order. */

/* Holds the configuration, for its data_dir and cluster. */
struct jobs *jobs_new(const struct config *config, size_t loop_count, struct error *error);
/* Each loop that may run items. Borrows both until jobs_free. */
void jobs_add_loop(struct jobs *jobs, struct worker *worker, struct http_server *http);
/* Once all the loops run. */
MUST_USE bool jobs_start(struct jobs *jobs, struct error *error);
void jobs_configure(struct jobs *jobs, const struct config *config);
/* Claims no more items. Those that are under way end as the loops drain. */
void jobs_drain(struct jobs *jobs);
/* After the drain, while the loops still run: writes the last results. Accepts NULL. */
void jobs_free(struct jobs *jobs);

/* A tenant's jobs, batches and files, on a connection to `jobs_layout`. */
eraser jobs_erase;

#define JOBS_DISK_IS_FULL "the disk that keeps the jobs is full"

/* A piece of work with the tables. Its owner must stay until `done` has run. */
struct job_command {
    void (*work)(struct job_command *command, struct job_runner *runner); /* on its thread */
    struct task done;                                                     /* on the loop's again */
    bool is_slow; /* it gives way to all others */
    bool goes_on; /* `work` sets this to be run again */
    bool failed;  /* the tables could not be used */
    struct error why;

    struct jobs *jobs;
    struct loop *loop;
    struct task task;
};

/* From that loop's thread. */
void jobs_command(struct jobs *jobs, struct loop *loop, struct job_command *command);
/* Any thread: whether the job runner's last use of the tables failed. */
bool jobs_are_failing(const struct jobs *jobs);

/* Taken once a second, so that a scrape never waits for the tables. Any thread. */
struct job_gauges {
    _Atomic int64_t by_state[JOB_OPEN_STATES]; /* as job_open_states, of all nodes */
    _Atomic int64_t items_in_flight;           /* on this one */
};
const struct job_gauges *jobs_gauges(const struct jobs *jobs);

/* Any thread. Bounds the large input files that are being read, as each may hold a long line. */
MUST_USE bool jobs_take_reader_slot(struct jobs *jobs);
void jobs_leave_reader_slot(struct jobs *jobs);

/* Any thread. Bounds the open uploads and streams, in all and for each tenant. */
MUST_USE bool jobs_take_stream_slot(struct jobs *jobs, struct span tenant);
void jobs_leave_stream_slot(struct jobs *jobs, struct span tenant);
int64_t jobs_stream_slots_taken(const struct jobs *jobs);
