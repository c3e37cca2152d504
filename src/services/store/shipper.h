/* shipper.h: the thread that feeds PostgreSQL from the spool, renews this node's membership and
 * does the upkeep. The store's writer only adds to the spool, so it never waits for the server.
 * Owns the spool, one connection and the thread. Private to store.c. */
#pragma once
#include "services/store/store.h"

struct shipper;

/* Tries the server once, for a few seconds at most. One that cannot be used is no failure, but is
 * logged and tried again. The caller holds the directory's lock. */
struct shipper *shipper_start(const struct location *location, const struct retention *retention,
                              struct error *error);
/* On the writer's thread. As spool_add. */
MUST_USE bool shipper_add(struct shipper *shipper, const struct batch *batch, int64_t max_bytes,
                          struct error *error);

/* These three on any thread. */
void shipper_set_retention(struct shipper *shipper, const struct retention *retention);
void shipper_share_secret(struct shipper *shipper, const struct digest *_Atomic *agreed);
void shipper_add_counts(struct shipper *shipper, struct store_counts *counts);

/* Sends what it can in a few seconds. The rest stays on disk for the next start. */
void shipper_stop(struct shipper *shipper);
/* Stops it too. Accepts NULL. */
void shipper_free(struct shipper *shipper);
