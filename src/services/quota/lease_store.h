/* lease_store.h: accounts as Valkey keeps them, and the script that renews a lease on one.
 * On the client's loop. */
#pragma once
#include "lib/net/valkey/valkey.h"
#include "services/quota/leases.h"

/* A sorted set of the running processes, by when each counts as dead. */
#define ROSTER_KEY VALKEY_PREFIX "nodes"

struct lessee {
    struct span process; /* its leases and calls in flight end with it */
    struct span node;    /* its spend lasts as long as its data directory */
    struct span channel; /* where each change to an account is published */
};

/* What the keys of a period's spend start with. */
void lease_store_add_prefix(struct buf *key, int period, int64_t day);
/* Whose spend such a key holds. The names borrow it. */
MUST_USE bool lease_store_read_key(struct span key, struct span *tenant, struct span *user);

bool lease_store_send(struct valkey *valkey, struct valkey_request *request,
                      const struct lessee *lessee, const struct lease_subrequest *subrequest);
/* Fills in the subrequest's answer. Returns whether waiting calls got less than they need. */
bool lease_store_read(const redisReply *reply, struct lease_subrequest *subrequest);

/* Borrows the message. */
struct lease_news {
    struct span process, tenant, user;
    bool is_recall;
    struct lease_totals totals;
};

MUST_USE bool lease_store_read_news(struct span message, struct lease_news *news);
