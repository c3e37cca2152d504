/* lease_store.h: accounts as Valkey keeps them, and the script that renews a lease on one.
 * On the client's loop. */
#pragma once
#include "lib/net/valkey/valkey.h"
#include "services/quota/leases.h"

/* A sorted set of the running processes, by when each counts as dead. */
#define ROSTER_KEY VALKEY_PREFIX "nodes"

struct lease_holder {
    struct span process; /* its leases and calls in flight end with it */
    struct span node;    /* its spend lasts as long as its data directory */
    struct span channel; /* where each change to an account is published */
};

enum { LEASE_KEY_SIZE = 64 + 2 * IDENTIFIER_MAX };
/* The key of an account's spend in a period. */
struct span lease_store_key(char room[LEASE_KEY_SIZE], int period, int64_t day, struct span name);
/* Whose spend such a key holds. The names borrow it. */
MUST_USE bool lease_store_read_key(struct span key, struct span *tenant, struct span *user);

bool lease_store_send(struct valkey *valkey, struct valkey_request *request,
                      const struct lease_holder *holder, const struct lease_renewal *renewal);
/* Fills in the renewal's answer. Returns whether waiting calls got less than they need. */
bool lease_store_read(const redisReply *reply, struct lease_renewal *renewal);

/* Borrows the message. */
struct lease_news {
    struct span process, tenant, user;
    bool is_recall;
    struct lease_totals totals;
};

MUST_USE bool lease_store_read_news(struct span message, struct lease_news *news);
