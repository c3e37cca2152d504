/* url.h: http(s) URLs and HOST:PORT addresses. Pure functions; the results borrow the text. */
#pragma once
#include "lib/base/error.h"
#include "lib/base/span.h"

struct url {
    bool tls;
    struct span credentials; /* "user:password" before an '@', still percent-encoded; or absent */
    struct span authority;   /* as written, for the Host header */
    struct span host;        /* without an IPv6 address's brackets */
    int port;
    struct span path;  /* without a final '/', so it may be empty */
    struct span query; /* without the '?' */
};

/* Error messages never repeat the text, which may hold a credential. */
MUST_USE bool url_parse(struct span text, struct url *url, struct error *error);
/* "host", "host:80" or "[::1]:80". `*port` is NONE where there is none. */
MUST_USE bool url_split_host(struct span text, struct span *host, int *port);
struct host_port {
    char text[IDENTIFIER_MAX + 16];
};
/* The reverse: "host:80" or "[::1]:80". */
struct host_port url_join_host(const char *host, int port);
/* Fills `out` with an IP address, and returns its length in bits; or 0 if the text is none. */
int url_parse_address(struct span text, unsigned char out[16]);
/* "localhost", 127.0.0.0/8 or ::1, judged by spelling alone. */
bool url_host_is_loopback(struct span host);
