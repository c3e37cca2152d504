/* steering.h: acts on one experiment: leases its money, and stops or promotes it. Each step is one
 * transaction, with any webhook message in it, so of all nodes one takes it.
 * On the experiments' thread. Failures are left in the database. */
#pragma once
#include "features/experiments/rows.h"
#include "lib/net/valkey/valkey.h"

/* A node that cannot learn of a stop for this long takes its experiments for stopped. */
#define BLIND_NS (30 * NS_PER_S)

struct steering {
    struct database *db;
    struct experiments *board;
    struct outbox *outbox;
    bool is_shared;        /* other nodes may take part */
    struct valkey *valkey; /* if they do so through that: see peers.h */
};

/* What each entry on the board is allocated as. */
struct steered_entry {
    struct board_entry entry;
    struct peer_link {
        struct valkey_request request;
        int64_t tell_at, trusted_until;
        int64_t told_lease, agreed_lease; /* the second is one that the others are sure to see */
        uint64_t heard_hash;
    } peers;
};

static inline struct peer_link *peer_link_of(struct board_entry *entry) {
    return &CONTAINER_OF(entry, struct steered_entry, entry)->peers;
}

/* Records what this node has spent, and takes or gives back money. `is_last` gives back all. */
void steering_renew_lease(const struct steering *s, struct board_entry *entry, bool is_last);
/* Finds the verdict, and acts on it. */
void steering_look(const struct steering *s, int64_t id);
/* Stops it for an admin, on any thread that has a connection. False if it was not running. */
bool steering_stop(struct database *db, int64_t id);
/* Tells the calls what the experiment's row says now. */
void steering_publish(const struct steering *s, struct board_entry *entry);
