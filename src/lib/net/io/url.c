#include "lib/net/io/url.h"

#include <arpa/inet.h>
#include <stdio.h>

enum { HOST_MAX = 253 };

bool url_split_host(struct span text, struct span *host, int *port) {
    bool bracketed = span_starts(text, "[");
    struct span rest = span_after(text, bracketed);
    *host = span_cut(&rest, bracketed ? ']' : ':');
    if (!span_is_word(*host, bracketed ? ":." : "-._") || host->len > HOST_MAX ||
        (bracketed && !span_contains(text, "]")))
        return false;
    rest = span_after(text, host->len + (bracketed ? 2 : 0));
    int64_t number = NONE;
    if (rest.len &&
        (rest.at[0] != ':' || !span_to_count(span_after(rest, 1), &number) || number > 65535))
        return false;
    *port = (int)number;
    return true;
}

bool url_parse(struct span text, struct url *url, struct error *error) {
    *url = (struct url){.tls = span_starts_nocase(text, "https://")};
    if (!url->tls && !span_starts_nocase(text, "http://"))
        return FAIL(error, "a URL must start with http:// or https://");
    for (size_t i = 0; i < text.len; i++)
        if ((unsigned char)text.at[i] <= ' ' || (unsigned char)text.at[i] > '~' ||
            text.at[i] == '#')
            return FAIL(error, "a URL cannot hold a space, a '#' or text beyond ASCII; "
                               "percent-encode it");
    url->query = span_after(text, url->tls ? 8 : 7);
    struct span location = span_cut(&url->query, '?'), rest = location;
    url->authority = span_cut(&rest, '/');
    url->path = span_after(location, url->authority.len);
    while (span_ends(url->path, "/"))
        url->path.len--;
    const char *at_sign = memrchr(url->authority.at, '@', url->authority.len);
    if (at_sign) {
        url->credentials = span_between(url->authority.at, at_sign);
        url->authority = span_after(url->authority, url->credentials.len + 1);
    }
    if (!url_split_host(url->authority, &url->host, &url->port) || url->port == 0)
        return FAIL(error, "the URL's host or port is not valid");
    if (url->port == NONE)
        url->port = url->tls ? 443 : 80;
    return true;
}

struct host_port url_join_host(const char *host, int port) {
    struct host_port joined;
    snprintf(joined.text, sizeof joined.text, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port);
    return joined;
}

int url_parse_address(struct span text, unsigned char out[16]) {
    char copy[INET6_ADDRSTRLEN];
    if (text.len >= sizeof copy)
        return 0;
    snprintf(copy, sizeof copy, "%.*s", SPAN_ARG(text));
    return inet_pton(AF_INET, copy, out) == 1 ? 32 : inet_pton(AF_INET6, copy, out) == 1 ? 128 : 0;
}

bool url_host_is_loopback(struct span host) {
    struct in6_addr address;
    int bits = url_parse_address(host, address.s6_addr);
    return bits == 32    ? address.s6_addr[0] == 127
           : bits == 128 ? IN6_IS_ADDR_LOOPBACK(&address)
                         : span_is_nocase(host, "localhost");
}
