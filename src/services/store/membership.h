/* membership.h: what PostgreSQL gives each node: a series of request ids that no other node uses,
 * and the secret that all share. On the connection's thread. */
#pragma once
#include "lib/base/digest.h"
#include "lib/db/database.h"

/* Keeps the sender's series, or gives it the one that was left longest ago. `secret` becomes the
 * cluster's if that has none yet, and is replaced by it otherwise. Returns the series, or NONE
 * after a failure. */
int64_t membership_renew(struct database *db, int64_t sender, struct digest *secret);
