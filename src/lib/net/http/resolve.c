#include "lib/net/http/resolve.h"

#include <stdio.h>
#include <stdlib.h>

enum { ADDRESSES_MS = 30000, RETRY_MS = 1000 };

struct lookup {
    uv_getaddrinfo_t request;
    struct site *site; /* NULL once abandoned */
};

static void keep_addresses(struct site *site, const struct addrinfo *found) {
    struct addresses *kept = &site->addresses;
    kept->count = site->preferred = 0;
    for (; found && kept->count < COUNT(kept->list); found = found->ai_next)
        if (found->ai_addrlen <= sizeof kept->list[0])
            memcpy(&kept->list[kept->count++], found->ai_addr, found->ai_addrlen);
}

static void on_resolved(uv_getaddrinfo_t *request, int status, struct addrinfo *found) {
    struct lookup *lookup = CONTAINER_OF(request, struct lookup, request);
    struct site *site = lookup->site;
    free(lookup);
    if (site && status == 0)
        keep_addresses(site, found);
    uv_freeaddrinfo(found);
    if (!site)
        return;
    site->lookup = NULL;
    site->lookup_failure = uv_strerror(status ? status : UV_EAI_NODATA);
    site->addresses_expire_at = clock_after_ms(clock_now(), status ? RETRY_MS : ADDRESSES_MS);
    for (struct link *link; (link = list_shift(&site->lookup_waiters));)
        loop_post(site->loop, CONTAINER_OF(link, struct resolve_waiter, link)->wake);
    loop_run_ready(site->loop);
}

static bool keep_literal(struct site *site, const char *host, int port) {
    union address *address = &site->addresses.list[0], parsed;
    if (uv_ip4_addr(host, port, &parsed.v4) != 0 && uv_ip6_addr(host, port, &parsed.v6) != 0)
        return false;
    *address = parsed;
    site->addresses.count = 1;
    site->addresses_expire_at = NEVER;
    return true;
}

static void start_lookup(struct site *site, const char *host, int port) {
    char service[16];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct lookup *lookup = malloc(sizeof *lookup);
    int problem = lookup ? uv_getaddrinfo(&site->loop->uv, &lookup->request, on_resolved, host,
                                          service, &hints)
                         : UV_ENOMEM;
    if (problem) {
        site->lookup_failure = uv_strerror(problem);
        free(lookup);
        return;
    }
    lookup->site = site;
    site->lookup = lookup;
}

int resolve(struct site *site, const char *host, int port, struct resolve_waiter *waiter) {
    if (!site->lookup && !waiter->has_waited && clock_now() >= site->addresses_expire_at &&
        !keep_literal(site, host, port))
        start_lookup(site, host, port);
    if (site->addresses.count)
        return 1;
    if (!site->lookup)
        return IO_FAILED;
    list_append_once(&site->lookup_waiters, &waiter->link);
    waiter->has_waited = true;
    return IO_WAIT;
}

void resolve_abandon(struct site *site) {
    if (site->lookup) {
        site->lookup->site = NULL;
        uv_cancel((uv_req_t *)&site->lookup->request);
    }
}
