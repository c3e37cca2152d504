/* origin.h: a server to send requests to, and how to reach it: directly or through HTTPS_PROXY.
 * Making one reads the environment and files, so do it off the event loops.
 * Once made it is immutable, and any thread may use it. Owns all that it points to. */
#pragma once
#include "lib/base/arena.h"
#include "lib/net/io/tls.h"
#include "lib/net/io/url.h"

struct origin {
    struct url url;
    const char *host;      /* in lower case */
    struct tls *tls;       /* NULL for http */
    const char *dial_host; /* the host itself, or the proxy */
    int dial_port;
    struct span tunnel_request; /* the CONNECT for the proxy; absent when direct */
    struct span pool_key;       /* equal where a connection to one would serve the other */
    struct arena memory;
};

/* `ca_file` may be NULL, for the system's store. */
struct origin *origin_new(const char *url, const char *ca_file, struct error *error);
void origin_free(struct origin *origin); /* accepts NULL */

/* Whether a NO_PROXY list (names, ".suffixes", addresses, CIDR blocks or "*") covers a host. */
bool origin_bypasses_proxy(struct span no_proxy, struct span host, int port);
