#include "core/api/translate/seal.h"

#include <openssl/evp.h>
#include <openssl/rand.h>

#include "lib/base/base64.h"

enum { NONCE_SIZE = 12, TAG_SIZE = 16, MARK_SIZE = sizeof SEAL_MARK - 1 };
#define SEAL_BYTES_MAX (64 * MIB)
/* With nothing inside. Most ids are shorter, which spares them the search. */
enum { SHORTEST_SEAL = MARK_SIZE + (NONCE_SIZE + TAG_SIZE) * 4 / 3, ID_BEFORE_MAX = 64 };

struct span seal_find(struct span text) {
    struct span head = span_head(text, ID_BEFORE_MAX + MARK_SIZE);
    const char *at =
        text.len < SHORTEST_SEAL ? NULL : memmem(head.at, head.len, SEAL_MARK, MARK_SIZE);
    return at ? span_between(at, text.at + text.len) : SPAN_NONE;
}

/* Escaped text has no line break, so that ends each field. */
void seal_add_thought(struct buf *thoughts, const struct llm_thought *thought) {
    const struct span fields[] = {thought->is_redacted ? SPAN("redacted") : SPAN(""), thought->id,
                                  thought->signature, thought->text};
    for (size_t i = 0; i < COUNT(fields); i++) {
        buf_add(thoughts, fields[i]);
        buf_add_char(thoughts, '\n');
    }
}

bool seal_take_thought(struct span *thoughts, struct llm_thought *thought) {
    if (!thoughts->len)
        return false;
    thought->is_redacted = span_cut(thoughts, '\n').len > 0;
    thought->id = span_cut(thoughts, '\n');
    thought->signature = span_cut(thoughts, '\n');
    thought->text = span_cut(thoughts, '\n');
    return true;
}

/* Turns `len` bytes in place. The nonce stands before them, and the tag after. */
static bool run_cipher(const struct seal_key *key, bool seals, unsigned char *box, size_t len) {
    const struct span fields[] = {SPAN("seal"), key->tenant, key->issuer};
    unsigned char *text = box + NONCE_SIZE, *tag = text + len;
    struct digest own;
    int written;
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    bool done = context && digest_keyed(key->secret, fields, COUNT(fields), &own) &&
                EVP_CipherInit_ex(context, EVP_aes_256_gcm(), NULL, own.bytes, box, seals) &&
                EVP_CipherUpdate(context, text, &written, text, (int)len) &&
                (seals || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag)) &&
                EVP_CipherFinal_ex(context, tag, &written) &&
                (!seals || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag));
    EVP_CIPHER_CTX_free(context);
    return done;
}

static void swap_letters(char *text, size_t len, const char from[2], const char to[2]) {
    for (size_t i = 0; i < len; i++)
        if (text[i] == from[0] || text[i] == from[1])
            text[i] = to[text[i] == from[1]];
}

static struct span keep_and_free(struct buf *box, struct buf *text, struct span result,
                                 struct arena *arena) {
    result = box->failed || text->failed ? SPAN_NONE : arena_copy(arena, result);
    buf_free(box);
    buf_free(text);
    return result;
}

struct span seal_make(const struct seal_key *key, struct span thoughts, struct arena *arena) {
    static const char blank[TAG_SIZE];
    struct buf box = buf_with_limit(SEAL_BYTES_MAX), text = buf_with_limit(SEAL_BYTES_MAX);
    buf_add(&box, (struct span){blank, NONCE_SIZE});
    buf_add(&box, thoughts);
    buf_add(&box, (struct span){blank, TAG_SIZE});
    unsigned char *bytes = (unsigned char *)box.data;
    box.failed = box.failed || RAND_bytes(bytes, NONCE_SIZE) != 1 ||
                 !run_cipher(key, true, bytes, thoughts.len);
    buf_add_text(&text, SEAL_MARK);
    base64_add_encoded(&text, buf_span(&box));
    while (span_ends(buf_span(&text), "="))
        text.len--;
    swap_letters(text.data, text.len, "+/", "-_");
    return keep_and_free(&box, &text, buf_span(&text), arena);
}

struct span seal_open(const struct seal_key *key, struct span seal, struct arena *arena) {
    struct buf box = buf_with_limit(SEAL_BYTES_MAX), text = buf_with_limit(SEAL_BYTES_MAX);
    buf_add(&text, span_after(seal, MARK_SIZE));
    buf_add(&text, (struct span){"===", (4 - text.len % 4) % 4});
    swap_letters(text.data, text.len, "-_", "+/");
    bool holds = base64_add_decoded(&box, buf_span(&text)) && box.len >= NONCE_SIZE + TAG_SIZE &&
                 run_cipher(key, false, (unsigned char *)box.data, box.len - NONCE_SIZE - TAG_SIZE);
    struct span inside = span_after(span_head(buf_span(&box), box.len - TAG_SIZE), NONCE_SIZE);
    return keep_and_free(&box, &text, holds ? inside : SPAN_NONE, arena);
}
