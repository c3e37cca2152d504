/* A token is "1.EXPIRY.TENANT.SIGNATURE", the last two in hex, and then any ".KEY". */
#include "services/auth/signed_link.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdio.h>

enum { SIGNATURE_DIGITS = 32, TOKEN_MAX = 2 * IDENTIFIER_MAX + 128 };

void signed_link_add_token(struct buf *out, const struct digest *secret,
                           const struct signed_link *link) {
    char expiry[24], hex[DIGEST_HEX_SIZE];
    snprintf(expiry, sizeof expiry, "%" PRId64, link->expires_s);
    const struct span fields[] = {SPAN("link"), span_of(link->kind), link->id,
                                  link->tenant, span_of(expiry),     link->key};
    struct digest signature;
    if (!digest_keyed(secret, fields, COUNT(fields) - !link->key.len, &signature)) {
        out->failed = true;
        return;
    }
    buf_printf(out, "1.%s.", expiry);
    for (size_t i = 0; i < link->tenant.len; i++)
        buf_printf(out, "%02x", (unsigned char)link->tenant.at[i]);
    buf_add_char(out, '.');
    buf_add(out, span_head(digest_hex(&signature, hex), SIGNATURE_DIGITS));
    if (link->key.len)
        buf_printf(out, ".%.*s", SPAN_ARG(link->key));
}

enum link_check signed_link_check(const struct digest *secret, struct span token, int64_t now_s,
                                  struct signed_link *link, char tenant[IDENTIFIER_MAX]) {
    struct span rest = token;
    span_cut(&rest, '.');
    if (!span_to_count(span_cut(&rest, '.'), &link->expires_s))
        return LINK_FORGED;
    struct span hex = span_cut(&rest, '.');
    span_cut(&rest, '.');
    link->key = rest.len ? rest : SPAN_NONE;
    link->tenant = (struct span){tenant, MIN(hex.len / 2, (size_t)IDENTIFIER_MAX)};
    for (size_t i = 0; i < link->tenant.len; i++)
        tenant[i] = (char)((unsigned)OPENSSL_hexchar2int((unsigned char)hex.at[2 * i]) << 4 |
                           (unsigned)OPENSSL_hexchar2int((unsigned char)hex.at[2 * i + 1]));

    /* Writing it again checks its spelling too. */
    struct buf expected = buf_with_limit(TOKEN_MAX);
    signed_link_add_token(&expected, secret, link);
    bool is_ours = !expected.failed && expected.len == token.len &&
                   CRYPTO_memcmp(expected.data, token.at, token.len) == 0;
    buf_free(&expected);
    if (!is_ours)
        return LINK_FORGED;
    return now_s < link->expires_s ? LINK_GOOD : LINK_EXPIRED;
}
