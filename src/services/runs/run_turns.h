/* run_turns.h: which run an answer belongs to, for calls that name none. On the host's loop.
 * An answer is known by a few keys, which the request that answers it can compute too. They are
 * entries of the table of runs, and share its bounds. A key that two runs both wait on names
 * neither, until each has had its request. A run is given as the request id of its first call. */
#pragma once
#include "core/api/tool_use.h"
#include "lib/net/valkey/valkey.h"
#include "services/runs/runs.h"

enum { RUN_KEY_BYTES = 16, RUN_KEYS_MAX = 4 * TOOL_EXCHANGES_MAX + TOOL_REFERENCES_MAX };
#define RUN_AMBIGUOUS INT64_C(0)

/* `keys` is up to RUN_KEYS_MAX of them, end to end. `awaits`: a request for them is expected. */
void run_turns_issue(const struct run_host *host, struct span tenant, struct span keys, int64_t run,
                     bool awaits, int64_t idle_ms);
/* That request has come. The keys still name their run, in case it is sent again. */
void run_turns_settle(const struct run_host *host, struct span tenant, struct span keys);
/* Asks the other nodes, if there are any. Then `request` waits. */
void run_turns_ask(const struct run_host *host, struct valkey_request *request, struct span keys);
/* Ends the request. Gives the run of the first key that is known, or RUN_AMBIGUOUS; `*keys` then
 * starts at that key. NONE if none is known. */
int64_t run_turns_resolve(const struct run_host *host, struct span tenant,
                          struct valkey_request *request, struct span *keys);
/* Adds the keys of a stored run's last answer, on this node alone. */
void run_turns_restore(const struct run_host *host, struct span tenant, const struct run_log *log,
                       int64_t until_us);
