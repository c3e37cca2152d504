/* listener.h: listening sockets. Opening them may block on DNS, so do it off the event loops. */
#pragma once
#include "lib/base/error.h"

/* Opens `count` sockets on one address, among which the kernel spreads connections. The caller owns
 * the descriptors. A `*port` of 0 becomes the one that was picked. */
MUST_USE bool listener_open(const char *host, int *port, int *fds, size_t count,
                            struct error *error);
/* Starts no more handshakes. A client that tries meanwhile tries again, and is then refused. */
void listener_ignore_new(int fd);
/* Raises the process's descriptor limit as far as it may go, and makes writes to a closed
 * connection, or past a file size limit, fail and not kill. */
void listener_prepare_process(void);
