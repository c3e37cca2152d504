/* jobs.h: the parts of `pacer jobs`. Main thread. */
#pragma once
#include "app/cli/client.h"
#include "lib/json/node.h"

/* jobs_watch.c: follows a job's events, with its progress on stderr, and waits out a restart of the
 * gateway. Returns once the job has ended, with its last event in `job`. False with `why`. */
MUST_USE bool jobs_watch(struct client *client, struct span events_path, struct buf *job);

/* jobs_file.c: reads JSON Lines, or one JSON value: a request, a list of them, or a whole job. */
struct job_file {
    struct buf body;  /* for POST /pacer/jobs */
    struct buf lines; /* an int64_t for each item, if the file is JSON Lines */
};

/* "-" is the standard input. `workflow` may be NULL and `parallel` NONE; each wins over the file.
 * The caller owns both buffers, after a failure too. */
MUST_USE bool job_file_read(struct job_file *file, const char *path, const char *workflow,
                            int64_t parallel, struct error *error);
/* Rewords the gateway's refusal of an item so that it names the line. */
void job_file_locate(const struct job_file *file, const char *path, struct error *refusal);

/* jobs_text.c: jobs, as the gateway's JSON gives them, in words for a terminal. */
void jobs_add_table(struct buf *out, const struct jnode *jobs);
void jobs_add_csv(struct buf *out, const struct jnode *jobs);
void jobs_add_details(struct buf *out, const struct jnode *job);
/* A bar and figures, on one line of under 80 columns, without its end. */
void jobs_add_progress(struct buf *out, const struct jnode *job);
