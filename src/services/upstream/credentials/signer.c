#include "services/upstream/credentials/signer.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "core/config/secret_file.h"
#include "services/upstream/credentials/sigv4.h"
#include "services/upstream/provider.h"

/* A large body is hashed this much at a time, with the loop's other work in between. */
#define TURN_BYTES (256 * KIB)

struct signer {
    struct fetch_signer base;
    struct token_claim claim;
    size_t replica;
    enum api api;
    struct buf head;
    EVP_MD_CTX *hash;
    size_t part, offset; /* how far the body is hashed */
    struct timer pause;
};

static int lack_memory(struct fetch_signer *base, struct fetch *f, struct error *error) {
    (void)base;
    (void)f;
    error_format(error, "out of memory");
    return IO_FAILED;
}

static int hash_body(struct signer *s, struct fetch *f, struct digest *out) {
    if (!s->hash &&
        (!(s->hash = EVP_MD_CTX_new()) || !EVP_DigestInit_ex(s->hash, EVP_sha256(), NULL)))
        return IO_FAILED;
    for (size_t left = TURN_BYTES; s->part < f->request.part_count;) {
        struct span whole = f->request.parts[s->part],
                    piece = span_head(span_after(whole, s->offset), left);
        if (!EVP_DigestUpdate(s->hash, piece.at, piece.len))
            return IO_FAILED;
        left -= piece.len;
        if ((s->offset += piece.len) < whole.len) {
            s->pause.wake = f->wake;
            timer_wake_by(s->claim.loop, &s->pause, clock_now());
            return IO_WAIT;
        }
        s->part++;
        s->offset = 0;
    }
    return EVP_DigestFinal_ex(s->hash, out->bytes, NULL) ? 1 : IO_FAILED;
}

static int sign(struct fetch_signer *base, struct fetch *f, struct error *error) {
    struct signer *s = CONTAINER_OF(base, struct signer, base);
    const struct upstream *upstream = s->claim.upstream;
    int result =
        s->claim.token ? 1 : token_claim_poll(&s->claim, pool_loop(f->pool), f->wake, error);
    if (result != 1)
        return result;
    const struct token *token = s->claim.token;
    bool is_mantle = span_contains(span_of(f->request.origin->host), "bedrock-mantle.");
    struct sigv4 how = {token->key_id,
                        token->secret,
                        token->text,
                        upstream->settings[s->replica].region,
                        is_mantle ? "bedrock-mantle" : "bedrock",
                        .unix_s = clock_system_us() / 1000000};
    if (token->key_id && !how.region) {
        error_format(error,
                     "its token_command gave a key of AWS, which needs the upstream's region");
        return IO_FAILED;
    }
    if (token->key_id && (result = hash_body(s, f, &how.body)) != 1)
        return result == IO_WAIT ? IO_WAIT : lack_memory(base, f, error);
    struct span *head = f->request.parts;
    s->head = buf_with_limit(head->len + 3 * SECRET_BYTES_MAX);
    buf_add(&s->head, span_head(*head, head->len - strlen("\r\n")));
    if (token->key_id)
        sigv4_sign(&s->head, &how);
    else
        provider_add_key(&s->head, upstream, s->replica, s->api, token->text);
    buf_add_text(&s->head, "\r\n");
    *head = buf_span(&s->head);
    return s->head.failed ? lack_memory(base, f, error) : 1;
}

static bool finish(struct fetch_signer *base, int status) {
    if (base->sign != sign)
        return false;
    struct signer *s = CONTAINER_OF(base, struct signer, base);
    if (s->pause.wake)
        timer_stop(s->claim.loop, &s->pause);
    bool renews = token_claim_end(&s->claim, status == 401 || status == 403);
    EVP_MD_CTX_free(s->hash);
    buf_free(&s->head);
    free(s);
    return renews;
}

struct fetch_signer *signer_new(struct credentials *all, const struct config *config,
                                const struct upstream *upstream, size_t replica, enum api api) {
    static struct fetch_signer failing = {lack_memory, finish};
    struct signer *s = malloc(sizeof *s);
    if (!s)
        return &failing;
    *s = (struct signer){
        {sign, finish},
        {all, config, upstream, .credential = &upstream->settings[replica].credential},
        replica,
        api,
        .part = 1};
    return &s->base;
}
