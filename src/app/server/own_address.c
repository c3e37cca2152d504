#include "app/server/own_address.h"

#include <netdb.h>

#include "core/config/environment.h"

#define ADVICE                                                                                     \
    "That address is for the app: start pacer without the variable, or with the provider's URL"

/* A loopback address as IPv4, where ::1 and the unspecified ones count as 127.0.0.1; else 0. */
static uint32_t loopback_of(const struct sockaddr *address) {
    uint32_t own = ((const struct sockaddr_in *)(const void *)address)->sin_addr.s_addr;
    if (address->sa_family == AF_INET6) {
        const struct in6_addr *six =
            &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr;
        if (!IN6_IS_ADDR_V4MAPPED(six))
            return IN6_IS_ADDR_LOOPBACK(six) || IN6_IS_ADDR_UNSPECIFIED(six) ? INADDR_LOOPBACK : 0;
        own = six->s6_addr32[3];
    }
    own = ntohl(own);
    return own == INADDR_ANY ? INADDR_LOOPBACK : own >> 24 == IN_LOOPBACKNET ? own : 0;
}

static uint32_t look_up(const char *host) {
    struct span name = span_of(host);
    name.len -= span_ends(name, ".");
    if (span_is_nocase(name, "localhost") || span_ends(name, ".localhost"))
        return INADDR_LOOPBACK;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    uint32_t address = 0;
    if (getaddrinfo(host, NULL, &hints, &found) != 0)
        return 0;
    for (const struct addrinfo *one = found; one && !address; one = one->ai_next)
        address = loopback_of(one->ai_addr);
    freeaddrinfo(found);
    return address;
}

bool own_address_check(const struct config *config, struct error *error) {
    for (size_t i = 0; !config->path && i < config->upstream_count; i++) {
        const struct origin *origin = config->upstreams[i].replicas[0];
        uint32_t address = origin->url.port == config->listen_port ? look_up(origin->host) : 0;
        if (!address || address != look_up(config->listen_host))
            continue;
        const struct endpoint *endpoint = endpoint_named(span_of(config->upstreams[i].name));
        if (!endpoint)
            return FAIL(error, "--upstream is pacer itself, at %s; give the provider's URL",
                        config->listen);
        return FAIL(error, "%s is pacer itself, at %s. " ADVICE, environment_url(endpoint).name,
                    config->listen);
    }
    return true;
}

bool own_address_check_via(const struct http_head *head, struct error *error) {
    for (const struct http_header *one = head->headers; one < head->headers + head->header_count;
         one++)
        if (span_is(one->name, "via") && span_contains(one->value, environment_via()))
            return FAIL(error, "The request has come back in a loop, as a variable such as "
                               "OPENAI_BASE_URL leads to pacer itself. " ADVICE ".");
    return true;
}
