/* resolve.h: a site's addresses, looked up on libuv's threads and cached. Loop thread only.
 * Private to net/. One lookup at a time serves all who wait for it. */
#pragma once
#include "lib/net/http/pool.h"

/* Lives in its owner, who unlinks it before going away. */
struct resolve_waiter {
    struct link link;
    struct task *wake;
    bool has_waited;
};

/* 1 when `site->addresses` can be used, IO_WAIT, or IO_FAILED with `site->lookup_failure`.
 * Expired addresses go on serving while they are looked up again, and if that fails. */
int resolve(struct site *site, const char *host, int port, struct resolve_waiter *waiter);
/* A running lookup cannot be cancelled, so it is cut loose from a site that is going away. */
void resolve_abandon(struct site *site);
