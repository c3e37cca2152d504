#include "lib/net/io/url.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>

static bool is_host_text(struct span host, const char *punctuation) {
    for (size_t i = 0; i < host.len; i++)
        if (!isalnum((unsigned char)host.at[i]) && !(host.at[i] && strchr(punctuation, host.at[i])))
            return false;
    return host.len > 0 && host.len < 254;
}

bool url_split_host(struct span text, struct span *host, int *port) {
    bool bracketed = span_starts(text, "[");
    struct span rest = span_after(text, bracketed);
    *host = span_cut(&rest, bracketed ? ']' : ':');
    if (!is_host_text(*host, bracketed ? ":." : "-._") || (bracketed && !span_contains(text, "]")))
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

bool url_host_is_loopback(struct span host) {
    char text[INET6_ADDRSTRLEN] = {0};
    if (host.len == 0 || host.len >= sizeof text)
        return false;
    memcpy(text, host.at, host.len);
    struct in_addr v4;
    struct in6_addr v6;
    if (inet_pton(AF_INET, text, &v4) == 1)
        return ntohl(v4.s_addr) >> 24 == 127;
    if (inet_pton(AF_INET6, text, &v6) == 1)
        return IN6_IS_ADDR_LOOPBACK(&v6);
    return span_is_nocase(host, "localhost");
}

char url_take_byte(struct span *encoded) {
    const char *at = encoded->at;
    bool is_escape = at[0] == '%' && encoded->len > 2 && isxdigit((unsigned char)at[1]) &&
                     isxdigit((unsigned char)at[2]);
    *encoded = span_after(*encoded, is_escape ? 3 : 1);
    return (char)(is_escape ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : at[0]);
}
