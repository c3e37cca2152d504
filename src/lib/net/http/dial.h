/* dial.h: opens a connection: name lookup, each address in turn, the proxy's tunnel, TLS.
 * Loop thread only. Private to net/. Borrows the connection, the origin and `wake`. */
#pragma once
#include "lib/net/http/pool.h"

struct dial;

/* NULL without memory. */
struct dial *dial_new(struct connection *connection, const struct origin *origin,
                      int64_t timeout_ms, struct task *wake);
/* Call when woken. 1 once the connection can carry a request, else IO_WAIT or IO_FAILED. */
int dial_advance(struct dial *dial, struct error *error);
void dial_free(struct dial *dial); /* accepts NULL */
