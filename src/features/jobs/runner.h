/* runner.h: what the thread of jobs works with. That thread only.
 * Owns the connection, and the items and webhook messages that it has sent out to the loops. */
#pragma once
#include "features/jobs/job_rows.h"
#include "features/jobs/jobs.h"

enum { JOB_RUNNER_TENANT_SLOTS = 1024, JOB_RUNNER_PEERS_MAX = 1024 };

struct outpost {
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
    struct outpost *outposts;
    size_t outpost_count, next_outpost;

    struct link attempts; /* in the order of their tokens */
    int64_t last_token, item_attempt_count, landed_count;
    size_t item_attempt_bytes;
    int16_t tenant_item_attempts[JOB_RUNNER_TENANT_SLOTS]; /* by the name's hash */
    size_t tenant_bytes[JOB_RUNNER_TENANT_SLOTS];
    bool must_review; /* its claims and its flights may differ */
    bool must_sweep;  /* a cancelled job or a draft may have requests left */
    bool may_have_lost_drafts;
    struct link deliveries;
    int64_t job_delivery_count, returned_count;

    struct peer peers[JOB_RUNNER_PEERS_MAX];
    size_t peer_count;
};

static inline struct outpost *job_runner_next_outpost(struct job_runner *runner) {
    return &runner->outposts[runner->next_outpost++ % runner->outpost_count];
}

/* dispatch.c. Inside a transaction: writes down the flights that have landed, and claims items. */
bool dispatch_has_room(const struct job_runner *runner);
void dispatch_book(struct job_runner *runner);
void dispatch_claim(struct job_runner *runner);
/* After that transaction: lets go of what was written, and sends out what was claimed. */
void dispatch_conclude(struct job_runner *runner, bool committed);
/* Recalls the flights whose claims are gone, and frees the claims that have no flight. */
void dispatch_review(struct job_runner *runner);
/* Frees the flights, all of which have landed. */
void dispatch_forget(struct job_runner *runner);

/* delivery.c: the same for webhook messages. */
bool job_delivery_has_room(const struct job_runner *runner);
void job_delivery_book(struct job_runner *runner);
void job_delivery_claim(struct job_runner *runner);
void job_delivery_conclude(struct job_runner *runner, bool committed);
void job_delivery_forget(struct job_runner *runner);
/* Inside a transaction: leaves a message that the job is now in its state, if it has a webhook. */
void job_delivery_announce(struct job_runner *runner, const struct job *job);

/* peers.c. Beats, and frees what the nodes that have stopped beating held. */
void peers_watch(struct job_runner *runner);
/* For tables that only one node can have open. */
void peers_bury_all(struct job_runner *runner);
