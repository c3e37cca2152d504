#include "services/upstream/credentials/sigv4.h"

#include <openssl/hmac.h>
#include <stdlib.h>
#include <time.h>

#include "lib/base/arena.h"
#include "lib/base/text.h"

struct pair {
    struct span name, value;
    size_t place; /* orders the headers of one name; 0 in a query */
};

/* The canonical request, and what it is made from. */
struct canon {
    struct buf text, names, scratch;
    struct arena memory;
};

static int compare_spans(struct span a, struct span b) {
    int order = a.len && b.len ? memcmp(a.at, b.at, MIN(a.len, b.len)) : 0;
    return order ? order : COMPARE(a.len, b.len);
}

static int compare_pairs(const void *left, const void *right) {
    const struct pair *a = left, *b = right;
    int order = compare_spans(a->name, b->name);
    return order      ? order
           : a->place ? COMPARE(a->place, b->place)
                      : compare_spans(a->value, b->value);
}

static struct pair *room_for_pairs(struct canon *c, struct span text, char separator) {
    size_t most = 1;
    for (size_t i = 0; i < text.len; i++)
        most += text.at[i] == separator;
    return arena_array(&c->memory, most, sizeof(struct pair));
}

/* Without dot segments or empty ones, and encoded once more than on the wire. */
static void add_path(struct buf *out, struct span path) {
    size_t root = out->len;
    bool is_folder = span_ends(path, "/");
    while (path.len) {
        struct span segment = span_cut(&path, '/');
        if (span_is(segment, "..")) {
            while (out->len > root && out->data[--out->len] != '/')
                continue;
        } else if (segment.len && !span_is(segment, ".")) {
            buf_add_char(out, '/');
            text_add_percent_encoded(out, segment, URL_RESERVED);
        }
    }
    buf_add_text(out, is_folder || out->len == root ? "/\n" : "\n");
}

static struct span respell(struct canon *c, struct span encoded) {
    buf_clear(&c->scratch);
    while (encoded.len) {
        bool is_space = *encoded.at == '+';
        char byte = text_take_percent_decoded(&encoded);
        text_add_percent_encoded(&c->scratch, (struct span){is_space ? " " : &byte, 1},
                                 URL_RESERVED);
    }
    c->text.failed |= c->scratch.failed;
    return arena_copy(&c->memory, buf_span(&c->scratch));
}

static void add_query(struct canon *c, struct span query) {
    struct pair *pairs = room_for_pairs(c, query, '&');
    size_t count = 0;
    while (pairs && query.len) {
        struct span value = span_cut(&query, '&'), name = span_cut(&value, '=');
        pairs[count++] = (struct pair){respell(c, name), respell(c, value), 0};
    }
    if (count)
        qsort(pairs, count, sizeof *pairs, compare_pairs);
    for (size_t i = 0; i < count; i++)
        buf_printf(&c->text, "%s%.*s=%.*s", i ? "&" : "", SPAN_ARG(pairs[i].name),
                   SPAN_ARG(pairs[i].value));
    buf_add_char(&c->text, '\n');
}

static bool is_signed(struct span name) {
    return span_is_nocase(name, "host") || span_is_nocase(name, "content-type") ||
           (span_starts_nocase(name, "x-amz") && !span_is_nocase(name, "x-amzn-trace-id"));
}

static void add_value(struct buf *out, struct span value) {
    for (size_t i = 0; i < value.len; i++)
        if (!strchr(" \t", value.at[i]))
            buf_add_char(out, value.at[i]);
        else if (!strchr(" \t", value.at[i - 1])) /* it is trimmed, so this is not the first */
            buf_add_char(out, ' ');
}

static void add_headers(struct canon *c, struct span lines) {
    struct pair *pairs = room_for_pairs(c, lines, '\n');
    size_t count = 0;
    while (pairs && lines.len) {
        struct span value = span_cut(&lines, '\n'), name = span_cut(&value, ':');
        char *lowered = is_signed(name) ? arena_alloc(&c->memory, name.len) : NULL;
        if (lowered) {
            pairs[count] = (struct pair){span_lower(name, lowered), span_trim(value), count + 1};
            count++;
        }
    }
    if (count)
        qsort(pairs, count, sizeof *pairs, compare_pairs);
    for (size_t i = 0; i < count; i++) {
        if (i && span_equal(pairs[i].name, pairs[i - 1].name)) {
            buf_add_char(&c->text, ',');
        } else {
            buf_printf(&c->text, "%s%.*s:", i ? "\n" : "", SPAN_ARG(pairs[i].name));
            buf_printf(&c->names, "%s%.*s", i ? ";" : "", SPAN_ARG(pairs[i].name));
        }
        add_value(&c->text, pairs[i].value);
    }
    buf_printf(&c->text, "\n\n%s\n", buf_text(&c->names));
}

static bool hash_request(struct canon *c, struct span head, const struct digest *body,
                         struct digest *hash) {
    char hex[DIGEST_HEX_SIZE];
    struct span line = span_cut(&head, '\n'), method = span_cut(&line, ' ');
    struct span query = span_cut(&line, ' '), path = span_cut(&query, '?');
    buf_printf(&c->text, "%.*s\n", SPAN_ARG(method));
    add_path(&c->text, path);
    add_query(c, query);
    add_headers(c, head);
    buf_add(&c->text, digest_hex(body, hex));
    return !c->text.failed && !c->names.failed && !c->memory.failed &&
           digest_bytes(buf_span(&c->text), hash);
}

static bool hmac(struct span key, struct span text, struct digest *out) {
    return HMAC(EVP_sha256(), key.at, (int)key.len, (const unsigned char *)text.at, text.len,
                out->bytes, NULL);
}

/* The key is a chain of HMACs over the parts of the scope. */
static bool sign(struct canon *c, const char *secret, struct span scope, struct span text,
                 struct digest *signature) {
    struct digest key;
    buf_clear(&c->scratch);
    buf_printf(&c->scratch, "AWS4%s", secret);
    bool is_good =
        !c->scratch.failed && hmac(buf_span(&c->scratch), span_cut(&scope, '/'), signature);
    for (bool is_last = false; is_good && !is_last;) {
        key = *signature;
        is_last = !scope.len;
        is_good = hmac((struct span){(const char *)key.bytes, sizeof key.bytes},
                       is_last ? text : span_cut(&scope, '/'), signature);
    }
    return is_good;
}

void sigv4_sign(struct buf *head, const struct sigv4 *how) {
    char date[32], scope[IDENTIFIER_MAX], text[2 * IDENTIFIER_MAX], hex[DIGEST_HEX_SIZE];
    struct tm parts;
    strftime(date, sizeof date, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){how->unix_s}, &parts));
    snprintf(scope, sizeof scope, "%.8s/%s/%s/aws4_request", date, how->region, how->service);
    buf_printf(head, "x-amz-date: %s\r\n", date);
    if (how->session_token)
        buf_printf(head, "x-amz-security-token: %s\r\n", how->session_token);

    size_t limit = 4 * head->len + 64 * KIB;
    struct canon c = {buf_with_limit(limit), buf_with_limit(limit), buf_with_limit(limit),
                      arena_with_limit(32 * limit)};
    struct digest hash = {0}, signature = {0};
    head->failed |= !hash_request(&c, buf_span(head), &how->body, &hash);
    snprintf(text, sizeof text, "AWS4-HMAC-SHA256\n%s\n%s\n%.64s", date, scope,
             digest_hex(&hash, hex).at);
    head->failed |= !sign(&c, how->secret, span_of(scope), span_of(text), &signature);
    buf_printf(
        head,
        "authorization: AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%.64s\r\n",
        how->key_id, scope, buf_text(&c.names), digest_hex(&signature, hex).at);
    buf_free(&c.text);
    buf_free(&c.names);
    buf_free(&c.scratch);
    arena_free(&c.memory);
}
