/* jobs.h: the parts of `pacer jobs`. Main thread. */
#pragma once
#include "app/cli/command.h"
#include "lib/json/node.h"
#include "lib/net/http/fetch.h"

/* Each may be NULL. */
struct client_settings {
    const char *url, *config_file, *ca_file;
    const char *key, *tenant, *user, *run, *idempotency_key;
};

/* jobs_client.c: asks a running gateway, and waits for the answer. It lasts as long as the
 * process. */
struct client {
    const struct client_settings *settings;
    struct loop *loop;
    struct pool *pool;
    struct origin *origin;
    struct buf body; /* of the last answer; a consumer drops what it has used */
    int status;      /* of that answer; 0 if there was none */
    struct error why;
};

/* Takes the address from `url`, PACER_URL or the configuration, and the key from `key` or
 * PACER_KEY. Ends the process if it cannot. */
void client_open(struct client *client, const struct client_settings *settings);

struct client_request {
    const char *method;
    struct span path, query, body;
    /* May be NULL. Called as a success's body grows; false ends the request, as a success. */
    bool (*consume)(void *context, struct buf *body);
    void *context;
};

/* False, with `why`, unless the whole of a 2xx has come. */
MUST_USE bool client_ask(struct client *client, const struct client_request *request);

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
