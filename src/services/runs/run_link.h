/* run_link.h: one request's hold on a run, through which it adds parts and hears of others'.
 * Loop thread only. Lives in its owner. A part goes to this node's table, to the database and, with
 * cluster.redis, to a list in Valkey whose order all nodes follow. While Valkey is down a node goes
 * by what it knows, and hands its own parts in at the run's next request. */
#pragma once
#include "core/config/config.h"
#include "lib/net/valkey/valkey.h"
#include "services/runs/runs.h"

struct run_link {
    const struct run_host *host;
    struct run *run;   /* read it under its lock */
    struct task *wake; /* posted after an exchange, and while listening, after any change */
    bool lacked_room;  /* for one of its parts */
    bool latest_only;  /* its parts may not reach earlier runs of that id */
    bool is_transient; /* its parts do not go to the database */

    struct buf pending; /* parts that await their place in the order */
    struct task task;
    struct run_watch watch;
    struct valkey_request request;
    bool is_exchanging, is_behind;
    struct valkey_subscription subscription;
};

/* For zeroed memory. False without memory. */
MUST_USE bool run_link_open(struct run_link *link, const struct run_host *host, struct span tenant,
                            struct span id, struct task *wake);
/* Queued parts still count. Accepts a link that is zeroed or closed. */
void run_link_close(struct run_link *link);

/* Copies a part or a status for the next exchange. */
void run_link_queue(struct run_link *link, const struct run_part *part);
/* Adds the queued parts, and learns the other nodes'. Without Valkey it has ended on return. */
void run_link_exchange(struct run_link *link);
static inline bool run_link_waits(const struct run_link *link) {
    return link->is_exchanging;
}
/* Ends the exchange without Valkey's answer, as if it were down. */
void run_link_stop_waiting(struct run_link *link);
/* Adds a part whose place in the order is of no account. False if the run has no room for it. */
bool run_link_add_now(struct run_link *link, const struct run_part *part);
/* From now until it is closed. */
void run_link_listen(struct run_link *link);

/* Whether the key may read and write what belongs to the workflow of that name, or to none. */
bool run_key_allows(const struct config *config, const struct access_key *key,
                    struct span workflow);
/* Adds the settings that a workflow gives to a run. */
void run_link_encode_owner(const struct workflow *workflow, struct span name, struct span tier,
                           struct span user, struct buf *out);

/* A wait for a person, which counts as approval_ms and not against run.max_total_ms. */
struct run_approval {
    struct span tenant, run, job;
    int64_t job_created_us, start_us, end_us; /* Unix time */
    bool is_pending; /* `end_us` is its expiry, until which the run stays open */
    bool was_denied;
};
/* Once while pending, and once when decided; a repeat changes nothing. Any thread, while the
 * host's loop runs. It copies the text. */
void run_send_approval(const struct run_host *host, const struct run_approval *approval);
