/* tenant_data.h: deletes all that is kept of a tenant, but for the ledger and the audit log.
 * Owns a thread, which exists only once there is something to delete. Holds the configuration, for
 * its data_dir and cluster, and borrows the memories. */
#pragma once
#include "core/config/config.h"

/* What each node keeps of tenants by itself. */
struct tenant_memories {
    struct cache *cache, *idempotent_answers;
    struct commons *commons;
};

struct tenant_data;

/* NULL without memory. */
struct tenant_data *tenant_data_new(const struct config *config, struct tenant_memories memories);
/* The keystore's deletion_listener: clears this node's memory, and sees to the databases. */
void tenant_data_hear(void *tenant_data, struct span tenant, bool is_new);
/* Once the keystore has stopped. What is left undone goes on after the next start. Accepts NULL. */
void tenant_data_free(struct tenant_data *data);
