/* rate_limit.h: counts a request that is not a call, such as a relayed one or a memo, against the
 * requests_per_minute of its tenant and user. It uses no tokens or money. Loop thread only. */
#pragma once
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* `tenant` is absent unless the route has a way of its own to name one.
 * False if the request has been refused, and its exchange released. */
MUST_USE bool rate_limit_admit(struct worker *worker, struct http_exchange *exchange,
                               struct span tenant);
/* The same for one that may cost money upstream. It is refused under a limit on spend or tokens. */
MUST_USE bool rate_limit_admit_unmetered(struct worker *worker, struct http_exchange *exchange);
