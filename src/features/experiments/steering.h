/* steering.h: acts on one experiment: leases its money, and stops or promotes it. Each step is one
 * transaction, with any webhook message in it, so of all nodes one takes it.
 * On the experiments' thread. Failures are left in the database. */
#pragma once
#include "features/experiments/rows.h"
#include "services/webhook/outbox.h"

struct steering {
    struct database *db;
    struct experiments *board;
    const struct outbox_rules *messages;
    bool is_shared; /* other nodes may use the database */
};

/* Records what this node has spent, and takes or gives back money. `is_last` gives back all. */
void steering_renew_lease(const struct steering *s, struct board_entry *entry, bool is_last);
/* Finds the verdict, and acts on it. */
void steering_look(const struct steering *s, int64_t id);
/* Tells the calls what the experiment's row says now. */
void steering_publish(const struct steering *s, struct board_entry *entry);
