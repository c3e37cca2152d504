#include "core/config/refine.h"

#include <limits.h>

#include "core/api/api.h"
#include "lib/base/text.h"
#include "lib/net/io/url.h"

#define HEADER_VALUE_MAX (16 * KIB)
#define MESSAGE_MAX (2 * KIB)

/* A secret that came from a file usually ends in a newline. */
static struct span trim(struct buf *text) {
    struct span kept = span_trim(buf_span(text));
    if (kept.len)
        memmove(text->data, kept.at, kept.len);
    text->len = kept.len;
    return buf_span(text);
}

static bool has_control(struct span text) {
    for (size_t i = 0; i < text.len; i++)
        if ((unsigned char)text.at[i] < ' ' || text.at[i] == 0x7F)
            return true;
    return false;
}

bool refine_identifier(struct buf *text, struct error *error) {
    return text_is_identifier(trim(text)) ||
           FAIL(error, "a name must have 1 to %d bytes and no control character", IDENTIFIER_MAX);
}

bool refine_host_label(struct buf *text, struct error *error) {
    struct span label = trim(text);
    span_lower(label, text->data);
    return (span_is_word(label, "-.") && label.len <= 128) ||
           FAIL(error, "expected only letters, digits, hyphens and dots");
}

bool refine_path(struct buf *text, struct error *error) {
    struct span path = trim(text);
    if (span_contains(path, "-----BEGIN"))
        return FAIL(error, "expected the path of a file, not its contents");
    if (span_is(path, "~") || span_starts(path, "~/"))
        return FAIL(error, "~ is not expanded; write ${HOME}");
    return (path.len < PATH_MAX && !has_control(path)) ||
           FAIL(error, "a path must have under %d bytes and no control character", PATH_MAX);
}

bool refine_address(struct buf *text, struct error *error) {
    struct span host;
    int port;
    return (url_split_host(trim(text), &host, &port) && port != NONE) ||
           FAIL(error, "expected HOST:PORT, such as 127.0.0.1:4100 or \"[::1]:4100\"");
}

bool refine_base_url(struct buf *text, struct error *error) {
    struct url url;
    if (!url_parse(trim(text), &url, error))
        return false;
    for (size_t i = 0; i < API_COUNT; i++)
        if (span_ends(url.path, api_paths[i]))
            return FAIL(error, "expected a base URL; leave out the %s at its end, which pacer adds",
                        api_paths[i]);
    return true;
}

bool refine_url(struct buf *text, struct error *error) {
    struct url url;
    return url_parse(trim(text), &url, error);
}

bool refine_webhook_url(struct buf *text, struct error *error) {
    struct url url;
    return url_parse(trim(text), &url, error) &&
           (!url.credentials.at ||
            FAIL(error,
                 "a webhook's URL cannot hold a user or password; check its signature instead"));
}

bool refine_rule_name(struct buf *text, struct error *error) {
    return refine_identifier(text, error) &&
           (!span_contains(buf_span(text), ",") ||
            FAIL(error,
                 "a rule's name cannot hold a comma, which separates names in x-pacer-rules"));
}

bool refine_message(struct buf *text, struct error *error) {
    return trim(text).len <= MESSAGE_MAX ||
           FAIL(error, "a message is at most %zu bytes", MESSAGE_MAX);
}

bool refine_web_origin(struct buf *text, struct error *error) {
    span_lower(buf_span(text), text->data);
    struct span rest = trim(text), host;
    if (span_contains(rest, "*"))
        return FAIL(error, "a wildcard would let any site spend your API keys; name each origin");
    if (span_ends(rest, "/"))
        rest.len = --text->len;
    struct span scheme = span_cut(&rest, ':');
    int port;
    if (!span_is_word(scheme, "+-.") || !span_starts(rest, "//") ||
        !url_split_host(span_after(rest, 2), &host, &port))
        return FAIL(error, "expected an origin with no path, such as https://app.example.com");
    const char *usual_port = span_is(scheme, "https")  ? ":443"
                             : span_is(scheme, "http") ? ":80"
                                                       : "";
    if (span_ends(rest, usual_port))
        text->len -= strlen(usual_port);
    return true;
}

bool refine_header_value(struct buf *text, struct error *error) {
    struct span value = trim(text);
    if (has_control(value))
        return FAIL(error, "the value holds a line break or another control character");
    return value.len <= HEADER_VALUE_MAX ||
           FAIL(error, "the value is longer than %zu bytes", HEADER_VALUE_MAX);
}

bool refine_api_key(struct buf *text, struct error *error) {
    if (!refine_header_value(text, error))
        return false;
    if (span_starts_nocase(buf_span(text), "Bearer "))
        return FAIL(error, "give the key alone; pacer adds \"Bearer\" where it is needed");
    for (size_t i = 0; i < text->len; i++)
        if ((unsigned char)text->data[i] > '~')
            return FAIL(error, "the key holds a character beyond ASCII, such as a curly quote");
    return true;
}

bool header_check_name(struct span name, struct error *error) {
    static const char *const reserved[] = {"host",
                                           "content-length",
                                           "content-encoding",
                                           "transfer-encoding",
                                           "accept-encoding",
                                           "connection",
                                           "keep-alive",
                                           "te",
                                           "trailer",
                                           "upgrade",
                                           "expect",
                                           "http2-settings"};
    if (!span_is_word(name, "!#$%&'*+-.^_`|~") || name.len > IDENTIFIER_MAX)
        return FAIL(error, "not a valid header name: use letters, digits and hyphens");
    if (span_index_nocase(name, reserved, COUNT(reserved)) != NONE ||
        span_starts_nocase(name, "proxy-"))
        return FAIL(error, "\"%.*s\" belongs to the connection, which pacer manages itself",
                    SPAN_ARG(name));
    return true;
}

bool refine_forwarded_header(struct buf *text, struct error *error) {
    span_lower(buf_span(text), text->data);
    struct span name = trim(text);
    if (!header_check_name(name, error))
        return false;
    if (header_carries_key(name) || span_is(name, "cookie"))
        return FAIL(error,
                    "\"%.*s\" is a credential; only forward_auth sends a caller's key upstream",
                    SPAN_ARG(name));
    if (span_starts(name, "x-pacer-"))
        return FAIL(error, "x-pacer-* headers are for pacer, and never go upstream");
    return !span_contains(name, "*") || FAIL(error, "patterns are not supported; name each header");
}
