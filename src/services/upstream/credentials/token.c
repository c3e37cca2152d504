#include "services/upstream/credentials/token.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/config/secret_file.h"
#include "lib/base/base64.h"
#include "lib/base/moment.h"
#include "lib/json/node.h"

#define LONGEST_MS (INT64_C(1000) * 86400 * 365)

static bool fits_header(struct span text) {
    for (size_t i = 0; i < text.len; i++)
        if (text.at[i] <= ' ' || text.at[i] > '~')
            return false;
    return true;
}

static const char *keep(char **room, struct span text) {
    char *kept = *room;
    if (!text.len)
        return NULL;
    *room += text.len + 1;
    return memcpy(kept, text.at, text.len);
}

struct token *token_new(struct span text, struct span key_id, struct span secret,
                        int64_t lifetime_ms, struct error *error) {
    if (key_id.len ? !secret.len : !text.len)
        return FAIL_NULL(error, "there is no token in what it gave");
    if (!fits_header(text) || !fits_header(key_id) || !fits_header(secret))
        return FAIL_NULL(error, "its token holds a character that cannot go in a header");
    if (lifetime_ms == 0)
        return FAIL_NULL(error, "its token has expired already, or this machine's clock is wrong");
    struct token *token = calloc(1, sizeof *token + text.len + key_id.len + secret.len + 3);
    if (!token)
        return FAIL_NULL(error, "out of memory");
    char *room = token->bytes;
    token->references = 1;
    token->lifetime_ms = lifetime_ms;
    token->text = keep(&room, text);
    token->key_id = keep(&room, key_id);
    token->secret = keep(&room, secret);
    return token;
}

struct token *token_hold(struct token *token) {
    token->references++;
    return token;
}

void token_release(struct token *token) {
    if (token && --token->references == 0)
        free(token);
}

static int64_t lifetime_of(double ms) {
    return isnan(ms) ? NONE : (int64_t)fmin(fmax(ms, 0), (double)LONGEST_MS);
}

/* Of RFC 3339 with a zone, which no local setting can change. */
static int64_t lifetime_until(struct span date, int64_t unix_ms) {
    int64_t unix_us;
    bool has_zone = span_ends(date, "Z") || (date.len > 19 && strchr("+-", date.at[date.len - 6]));
    if (!has_zone || !moment_parse(date, 0, &unix_us))
        return NONE;
    int64_t left_ms = unix_us / 1000 - unix_ms;
    return lifetime_of((double)left_ms);
}

/* What is wanted from STS never holds markup. */
static struct span element(struct span xml, const char *tag) {
    const char *at = memmem(xml.at, xml.len, tag, strlen(tag));
    struct span rest = at ? span_between(at + strlen(tag), xml.at + xml.len) : SPAN_NONE;
    return span_trim(span_cut(&rest, '<'));
}

/* Azure's metadata server quotes its numbers. */
static double number_in(const struct jnode *object, const char *name) {
    double number;
    const struct jnode *node = jnode_get(object, name);
    return span_to_double(jnode_inner(node), &number) ? number : jnode_number(node);
}

/* The time in a JSON Web Token, which is only read, and not checked. */
static int64_t lifetime_in(struct span token, int64_t unix_ms) {
    struct span header = span_cut(&token, '.'), payload = span_cut(&token, '.');
    struct buf encoded = buf_with_limit(SECRET_BYTES_MAX), claims = encoded;
    struct jdoc doc = {.max_depth = 16};
    for (size_t i = 0; span_starts(header, "eyJ") && i < payload.len; i++)
        buf_add_char(&encoded, payload.at[i] == '-'   ? '+'
                               : payload.at[i] == '_' ? '/'
                                                      : payload.at[i]);
    buf_add(&encoded, span_head(SPAN("=="), -encoded.len % 4));
    double expiry = base64_add_decoded(&claims, buf_span(&encoded))
                        ? number_in(jdoc_scan(&doc, buf_span(&claims)), "exp")
                        : NAN;
    jdoc_free(&doc);
    buf_free(&encoded);
    buf_free(&claims);
    return lifetime_of(expiry * 1000 - (double)unix_ms);
}

static struct token *from_json(const struct jnode *json, int64_t unix_ms, struct error *error) {
    enum { TEXT, KEY_ID, SECRET, PARTS };
    static const char *const names[PARTS][6] = {
        {"access_token", "accessToken", "SessionToken", "Token", "token"},
        {"AccessKeyId"},
        {"SecretAccessKey"}};
    struct buf parts[PARTS];
    for (int part = 0; part < PARTS; part++) {
        parts[part] = buf_with_limit(2 * SECRET_BYTES_MAX);
        for (const char *const *name = names[part]; *name && !parts[part].len; name++)
            jnode_add_text(&parts[part], jnode_get(json, *name));
    }
    int64_t lifetimes[] = {lifetime_of(number_in(json, "expires_in") * 1000),
                           lifetime_of(number_in(json, "expires_on") * 1000 - (double)unix_ms),
                           lifetime_until(jnode_inner(jnode_get(json, "Expiration")), unix_ms),
                           lifetime_in(buf_span(&parts[TEXT]), unix_ms)};
    size_t told = 0;
    while (told + 1 < COUNT(lifetimes) && lifetimes[told] == NONE)
        told++;
    struct token *token = parts[TEXT].failed || parts[KEY_ID].failed
                              ? FAIL_NULL(error, "out of memory")
                              : token_new(buf_span(&parts[TEXT]), buf_span(&parts[KEY_ID]),
                                          buf_span(&parts[SECRET]), lifetimes[told], error);
    for (int part = 0; part < PARTS; part++)
        buf_free(&parts[part]);
    return token;
}

struct token *token_from_reply(struct span reply, int64_t unix_ms, struct error *error) {
    if (span_starts(span_trim(reply), "<"))
        return token_new(element(reply, "<SessionToken>"), element(reply, "<AccessKeyId>"),
                         element(reply, "<SecretAccessKey>"),
                         lifetime_until(element(reply, "<Expiration>"), unix_ms), error);
    struct jdoc doc = {.max_depth = 16};
    struct token *token = from_json(jdoc_scan(&doc, reply), unix_ms, error);
    jdoc_free(&doc);
    return token;
}

struct token *token_from_output(struct buf *output, int64_t unix_ms, struct error *error) {
    secret_decode(output);
    if (span_starts(span_trim(buf_span(output)), "{"))
        return token_from_reply(buf_span(output), unix_ms, error);
    if (!secret_refine(output, error))
        return FAIL_NULL(error, "its output: %s", error->message);
    return token_new(buf_span(output), SPAN_NONE, SPAN_NONE, lifetime_in(buf_span(output), unix_ms),
                     error);
}

/* A server's own sentences may quote what it was sent, and so may any text with a digit. */
static bool is_code(struct span text) {
    for (size_t i = 0; i < text.len; i++)
        if (text.at[i] >= '0' && text.at[i] <= '9')
            return false;
    return text.len <= 40 && span_is_word(text, "_");
}

void token_explain_refusal(struct span reply, struct error *error) {
    struct jdoc doc = {.max_depth = 16};
    const struct jnode *json = jdoc_scan(&doc, reply), *named = jnode_get(json, "error");
    struct span code =
        json ? jnode_inner(named ? named : jnode_get(json, "code")) : element(reply, "<Code>");
    int64_t number = jnode_count(jnode_first(jnode_get(json, "error_codes")));
    if (is_code(code))
        error_format(error, "%s, %.*s", error->message, SPAN_ARG(code));
    if (number != NONE)
        error_format(error, "%s, AADSTS%" PRId64, error->message, number);
    jdoc_free(&doc);
}
