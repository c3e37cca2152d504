/* server.h: the running gateway: its listening sockets, event loops and store.
 * Call these from one thread, which is not a loop's. The server owns all that it starts. */
#pragma once
#include "core/config/config.h"

struct server;

/* Takes its own reference to the configuration. It is serving by the time this returns. */
struct server *server_start(const struct config *config, struct error *error);
int server_port(const struct server *server);
size_t server_worker_count(const struct server *server);
/* New calls use this configuration. The address, data directory and worker count stay. */
MUST_USE bool server_reload(struct server *server, const struct config *config,
                            struct error *error);
/* What a reload does for a rotated file, where the reload itself was refused. */
void server_reopen_files(struct server *server);
/* Makes /readyz say 503 while calls are still served. False, with nothing done, where no balancer
 * can be sending calls: pacer is on loopback, and nothing polls /readyz. */
bool server_give_notice(struct server *server);
/* Stops listening, and lets open calls finish. */
void server_drain(struct server *server);
bool server_has_drained(struct server *server);
/* During a drain: cancels the calls that are still open. */
void server_cut_off(struct server *server);
/* Drains, waits for that, and writes the last traces. Accepts NULL. */
void server_free(struct server *server);
