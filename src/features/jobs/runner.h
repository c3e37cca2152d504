/* runner.h: what the thread of jobs works with. That thread only.
 * Owns the connection, and the items and webhook messages that it has sent out to the loops. */
#pragma once
#include "features/jobs/job_rows.h"
#include "features/jobs/jobs.h"

enum { OFFICE_TENANT_SLOTS = 1024, OFFICE_PEERS_MAX = 1024 };

struct outpost {
    struct worker *worker;
    struct http_server *http;
};

struct peer {
    int64_t node, beat;
    int64_t silence; /* this node's beats since that one's changed */
};

struct office {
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

    struct link flights; /* in the order of their tokens */
    int64_t last_token, flight_count, landed_count;
    size_t flight_bytes;
    int16_t tenant_flights[OFFICE_TENANT_SLOTS]; /* by the name's hash */
    size_t tenant_bytes[OFFICE_TENANT_SLOTS];
    bool must_review; /* its claims and its flights may differ */
    bool must_sweep;  /* a cancelled job or a draft may have requests left */
    bool may_have_lost_drafts;
    struct link couriers;
    int64_t courier_count, returned_count;

    struct peer peers[OFFICE_PEERS_MAX];
    size_t peer_count;
};

static inline struct outpost *office_next_outpost(struct office *office) {
    return &office->outposts[office->next_outpost++ % office->outpost_count];
}

/* dispatch.c. Inside a transaction: writes down the flights that have landed, and claims items. */
bool dispatch_has_room(const struct office *office);
void dispatch_book(struct office *office);
void dispatch_claim(struct office *office);
/* After that transaction: lets go of what was written, and sends out what was claimed. */
void dispatch_conclude(struct office *office, bool committed);
/* Recalls the flights whose claims are gone, and frees the claims that have no flight. */
void dispatch_review(struct office *office);
/* Frees the flights, all of which have landed. */
void dispatch_forget(struct office *office);

/* delivery.c: the same for webhook messages. */
bool courier_has_room(const struct office *office);
void courier_book(struct office *office);
void courier_claim(struct office *office);
void courier_conclude(struct office *office, bool committed);
void courier_forget(struct office *office);
/* Inside a transaction: leaves a message that the job is now in its state, if it has a webhook. */
void courier_announce(struct office *office, const struct job *job);

/* peers.c. Beats, and frees what the nodes that have stopped beating held. */
void peers_watch(struct office *office);
/* For tables that only one node can have open. */
void peers_bury_all(struct office *office);
