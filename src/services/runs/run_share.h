/* run_share.h: a run's log in Valkey. Private to runs/. Loop thread only. These lock the run. */
#pragma once
#include "lib/net/valkey/valkey.h"
#include "services/runs/runs.h"

/* Hands in this node's unshared parts, then `pending` (tagged by kind, as wire.h says), and asks
 * for what this node has not read. `request` may be NULL. False if nothing was sent. */
bool run_share_send(struct valkey *valkey, struct valkey_request *request, struct run *run,
                    struct span pending);
/* Takes the reply, which may be NULL. True if Valkey had lost parts, which should be sent again. */
bool run_share_take(struct run *run, const redisReply *reply);
struct valkey_channel run_share_channel(const struct valkey *valkey, const struct run *run);
