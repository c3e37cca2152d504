#include "lib/net/valkey/valkey_server.h"

#include <stdlib.h>

#include "lib/base/buf.h"
#include "lib/base/text.h"

enum { USUAL_PORT = 6379 };
#define URL_LIMIT (4 * KIB)

static struct span decode(struct arena *memory, struct span encoded) {
    char *plain = arena_alloc(memory, encoded.len + 1);
    size_t len = 0;
    while (plain && encoded.len)
        plain[len++] = text_take_percent_decoded(&encoded);
    return (struct span){plain, len};
}

/* Without a colon it is all password, as redis-cli has it. */
static bool take_credentials(struct valkey_server *server, struct span credentials) {
    struct span user = span_contains(credentials, ":") ? span_cut(&credentials, ':') : SPAN("");
    server->user = decode(&server->origin->memory, user);
    server->password = decode(&server->origin->memory, credentials);
    return !server->origin->memory.failed;
}

static bool make_origin(struct valkey_server *server, const struct url *url, struct error *error) {
    struct span host;
    int port = NONE;
    bool has_port = url_split_host(url->authority, &host, &port) && port != NONE;
    struct buf address = buf_with_limit(URL_LIMIT);
    buf_printf(&address, "http://%.*s", SPAN_ARG(url->authority));
    if (!has_port)
        buf_printf(&address, ":%d", USUAL_PORT);
    server->origin = origin_new(buf_text(&address), NULL, error);
    buf_free(&address);
    return server->origin != NULL;
}

/* It is read as an http URL, even for TLS, so that HTTPS_PROXY does not apply. */
static bool describe(struct valkey_server *server, struct span text, const char *ca_file,
                     struct buf *respelled, struct error *error) {
    bool has_tls = span_starts_nocase(text, "rediss://");
    if (!has_tls && !span_starts_nocase(text, "redis://"))
        return FAIL(error, "the URL must start with redis:// or rediss://");
    buf_add_text(respelled, "http");
    buf_add(respelled, span_after(text, strlen("redis") + has_tls));
    struct url url;
    if (respelled->failed)
        return FAIL(error, "the URL is too long");
    if (!url_parse(buf_span(respelled), &url, error))
        return false;
    if (url.query.len ||
        (url.path.len && !span_to_count(span_after(url.path, 1), &server->database)))
        return FAIL(error, "only a database number can follow the host, such as /0; "
                           "percent-encode a '/' or '?' in the password");
    if (!make_origin(server, &url, error))
        return false;
    if (!take_credentials(server, url.credentials))
        return FAIL(error, "out of memory");
    return !has_tls || (server->origin->tls = tls_for_client(ca_file, error));
}

struct valkey_server *valkey_server_new(const char *url, const char *ca_file, int64_t timeout_ms,
                                        struct error *error) {
    struct valkey_server *server = calloc(1, sizeof *server);
    struct buf respelled = buf_with_limit(URL_LIMIT);
    error_format(error, "out of memory");
    if (server && describe(server, span_of(url), ca_file, &respelled, error)) {
        server->timeout_ms = timeout_ms;
    } else {
        valkey_server_free(server);
        server = NULL;
    }
    buf_free(&respelled);
    return server;
}

void valkey_server_free(struct valkey_server *server) {
    if (server)
        origin_free(server->origin);
    free(server);
}
