/* runner.h: what the files of the job runner share. Its thread only, but for what is atomic.
 * Owns the connection, the outbox, and the items that it has sent to the loops. */
#pragma once
#include "features/jobs/jobs.h"
#include "features/jobs/rows.h"
#include "lib/base/thread.h"
#include "services/webhook/outbox.h"

enum { JOB_TENANT_SLOTS = 1024, JOB_PEERS_MAX = 1024 };

/* An event loop that runs items. */
struct item_host {
    struct worker *worker;
    struct http_server *http;
};

struct peer {
    int64_t node, beat;
    int64_t silence; /* this node's beats since that one's changed */
};

struct job_runner {
    struct database db;
    bool is_shared; /* other nodes use the same tables */
    int64_t node;   /* new at each start */
    int64_t now_us; /* when the work at hand began */
    int64_t retention_us;
    _Atomic int64_t storage_limit;    /* set by the thread that reloads */
    int64_t stored_bytes, recount_at; /* of all jobs: a recent sum, and what this node has added */
    struct random random;

    struct loop *loop;
    struct task turn; /* post it after a change that may make work due */
    struct item_host *hosts;
    size_t host_count, next_host;

    struct link attempts; /* in the order of their tokens */
    int64_t last_token, attempt_count, ended_count;
    size_t attempt_bytes;
    int16_t tenant_attempts[JOB_TENANT_SLOTS]; /* by the name's hash */
    size_t tenant_bytes[JOB_TENANT_SLOTS], tenant_batch_bytes[JOB_TENANT_SLOTS];
    bool must_review; /* its claims and its attempts may differ */
    bool must_sweep;  /* a cancelled job, a draft or a dropped file may have rows left */
    bool may_have_lost_drafts;
    struct outbox outbox;

    struct peer peers[JOB_PEERS_MAX];
    size_t peer_count;
};

struct jobs {
    struct job_runner runner;
    struct pool *pool;
    const struct config *config;
    struct thread thread;
    bool is_open, is_wanted, stopping, has_moved_local;
    int64_t beat_at, paused_until, scrub_at, count_at;
    struct timer timer;
    struct task stop_task;
    struct link slow_queue; /* of commands */
    struct timer slow_timer;
    struct task slow_task;

    _Atomic int64_t retention_ms, commands, stream_slots, large_readers;
    _Atomic int tenant_stream_slots[JOB_TENANT_SLOTS];
    _Atomic bool draining, failing;
    struct job_gauges gauges;
};

/* runner.c */
MUST_USE bool jobs_open_tables(struct jobs *jobs);
/* Puts jobs on hold for a while. */
void jobs_note_failure(struct jobs *jobs);
void jobs_schedule_scrub(struct jobs *jobs, int64_t after_ms);

/* Ordered by time, and random enough to be unique over nodes: the prefix and 28 digits. */
void job_make_id(struct job_runner *runner, const char *prefix, char *id, size_t size);

/* batch_output.c: one slice of the files of one batch, in a transaction of its own. */
void batch_write_some(struct job_runner *runner);

/* commands.c: serves the first of the slow ones. */
void jobs_serve_slow_command(struct task *task);

/* dispatch.c. Inside a transaction: records the attempts that have ended, and claims items. */
bool dispatch_has_room(const struct job_runner *runner);
void dispatch_record(struct job_runner *runner);
void dispatch_claim(struct job_runner *runner);
/* After that transaction: lets go of what was written, and sends out what was claimed. */
void dispatch_conclude(struct job_runner *runner, bool committed);
/* Cancels the attempts whose claims are gone, and frees the claims that have no attempt. */
void dispatch_review(struct job_runner *runner);
/* Frees the attempts, all of which have ended. */
void dispatch_forget(struct job_runner *runner);

/* storage_quota.c, inside a transaction. Whoever then stores bytes adds them to `stored_bytes`. */
enum storage_room { STORAGE_HAS_ROOM, STORAGE_FULL_FOR_TENANT, STORAGE_FULL };
enum storage_room storage_quota_check(struct job_runner *runner, const char *tenant, int64_t bytes);

/* messages.c */
extern const struct outbox_rules job_outbox_rules;
/* Inside a transaction: leaves a message that the job is now in its state, if it has a webhook. */
void job_announce(struct job_runner *runner, const struct job *job);

/* nodes.c. Counts the node's beat up, to show that it lives. */
void job_node_beat(struct database *db, int64_t node);
/* Frees all that it held, unless it has beaten since. A `beat` of NONE frees it regardless. */
void job_node_evict(struct database *db, int64_t node, int64_t beat);
/* Beats, and frees what the nodes that have stopped beating held. */
void job_nodes_watch(struct job_runner *runner);
/* For tables that only one node can have open. */
void job_nodes_evict_others(struct job_runner *runner);

/* transfer.c. The file is deleted once all of it is in `shared`, as it would keep prompts beyond
 * their time. After a failure of `shared`, call again. A file that cannot be read is left. */
void job_transfer_local(const struct location *location, struct database *shared);
