/* run_relay.h: hands apps' spans to the other nodes, where they share Valkey but no database. Any
 * of them may have stored the calls of a span's trace, or may yet. On the host's loop.
 * A node that is away misses them. The sender hears its own too, which changes nothing. */
#pragma once
#include "services/runs/runs.h"

struct run_relay;

/* Stores what the nodes send. One for each node. Borrows the host. NULL without memory. */
struct run_relay *run_relay_new(const struct run_host *host);
void run_relay_free(struct run_relay *relay); /* accepts NULL */

/* Adds a note of run_join.h to `message`, which starts empty, and sends that if it is large. */
void run_relay_add(const struct run_host *host, struct buf *message, struct span note);
/* Sends the rest, and frees it. */
void run_relay_flush(const struct run_host *host, struct buf *message);
