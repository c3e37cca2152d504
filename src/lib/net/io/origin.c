#include "lib/net/io/origin.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "lib/base/text.h"

#define TEXT_LIMIT (16 * KIB)

static bool block_covers(struct span entry, struct span host) {
    unsigned char block[16], address[16];
    int size = url_parse_address(span_cut(&entry, '/'), block);
    int64_t bits = size;
    if (!size || url_parse_address(host, address) != size ||
        (entry.len && !span_to_count(entry, &bits)) || bits > size)
        return false;
    for (int bit = 0; bit < bits; bit++)
        if ((block[bit / 8] ^ address[bit / 8]) & (0x80 >> bit % 8))
            return false;
    return true;
}

static bool name_covers(struct span entry, struct span host, int port) {
    while (span_starts(entry, "*") || span_starts(entry, "."))
        entry = span_after(entry, 1);
    struct span name;
    int only_port;
    if (!url_split_host(entry, &name, &only_port) || (only_port != NONE && only_port != port) ||
        name.len > host.len)
        return false;
    size_t extra = host.len - name.len;
    return span_equal_nocase(span_after(host, extra), name) &&
           (extra == 0 || host.at[extra - 1] == '.');
}

bool origin_bypasses_proxy(struct span no_proxy, struct span host, int port) {
    while (no_proxy.len) {
        struct span entry = span_trim(span_cut(&no_proxy, ','));
        if (span_is(entry, "*") || block_covers(entry, host) || name_covers(entry, host, port))
            return true;
    }
    return false;
}

static struct span either_variable(const char *lower, const char *upper) {
    const char *value = getenv(lower);
    return span_of(value && *value ? value : getenv(upper));
}

static void add_basic_credentials(struct buf *out, struct span encoded) {
    struct buf plain = buf_with_limit(TEXT_LIMIT);
    for (struct span rest = encoded; rest.len;)
        buf_add_char(&plain, text_take_percent_decoded(&rest));
    if (!span_contains(encoded, ":"))
        buf_add_char(&plain, ':');
    buf_add_text(out, "Proxy-Authorization: Basic ");
    char *room = buf_reserve(out, plain.len * 4 / 3 + 4);
    if (room)
        out->len += (size_t)EVP_EncodeBlock((unsigned char *)room,
                                            (const unsigned char *)plain.data, (int)plain.len);
    buf_add_text(out, "\r\n");
    out->failed |= plain.failed;
    buf_free(&plain);
}

static struct span keep(struct origin *origin, struct buf *text) {
    origin->memory.failed |= text->failed;
    struct span kept = arena_copy(&origin->memory, buf_span(text));
    buf_free(text);
    return kept;
}

static bool choose_proxy(struct origin *origin, struct error *error) {
    struct span setting = either_variable("https_proxy", "HTTPS_PROXY");
    const struct url *url = &origin->url;
    if (!url->tls || setting.len == 0 ||
        origin_bypasses_proxy(either_variable("no_proxy", "NO_PROXY"), url->host, url->port))
        return true;
    struct buf text = buf_with_limit(TEXT_LIMIT);
    buf_printf(&text, "%s%s", span_contains(setting, "://") ? "" : "http://", setting.at);
    struct url proxy;
    if (!url_parse(keep(origin, &text), &proxy, error))
        return FAIL(error, "HTTPS_PROXY: %s", error->message);
    if (proxy.tls)
        return FAIL(error, "HTTPS_PROXY must be an http:// proxy; TLS to a proxy is not supported");
    origin->dial_host = arena_copy(&origin->memory, proxy.host).at;
    origin->dial_port = proxy.port;

    struct host_port target = url_join_host(origin->host, url->port);
    buf_printf(&text, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target.text, target.text);
    if (proxy.credentials.at)
        add_basic_credentials(&text, proxy.credentials);
    buf_add_text(&text, "\r\n");
    origin->tunnel_request = keep(origin, &text);
    return true;
}

static bool describe(struct origin *origin, const char *url, const char *ca_file,
                     struct error *error) {
    struct span text = arena_copy(&origin->memory, span_of(url));
    if (!text.at)
        return FAIL(error, "the URL is too long");
    if (!url_parse(text, &origin->url, error))
        return false;
    if (origin->url.credentials.at)
        return FAIL(error, "a URL cannot hold a user or password; send them as a header");
    char *host = arena_alloc(&origin->memory, origin->url.host.len + 1);
    if (!host)
        return FAIL(error, "the URL is too long");
    origin->host = origin->dial_host = span_lower(origin->url.host, host).at;
    origin->dial_port = origin->url.port;
    if (origin->url.tls && !(origin->tls = tls_for_client(ca_file, error)))
        return false;
    if (!choose_proxy(origin, error))
        return false;
    /* The proxy follows from host and port, since the environment does not change. */
    struct buf key = buf_with_limit(TEXT_LIMIT);
    buf_printf(&key, "%s %d", host, origin->url.port);
    if (origin->tls)
        buf_printf(&key, " tls %" PRIx64, tls_trust_id(origin->tls));
    origin->pool_key = keep(origin, &key);
    return !origin->memory.failed || FAIL(error, "the URL or HTTPS_PROXY is too long");
}

struct origin *origin_new(const char *url, const char *ca_file, struct error *error) {
    struct origin *origin = calloc(1, sizeof *origin);
    if (!origin)
        return FAIL_NULL(error, "out of memory");
    origin->memory = arena_with_limit(2 * TEXT_LIMIT);
    if (describe(origin, url, ca_file, error))
        return origin;
    origin_free(origin);
    return NULL;
}

void origin_free(struct origin *origin) {
    if (!origin)
        return;
    tls_free(origin->tls);
    arena_free(&origin->memory);
    free(origin);
}
