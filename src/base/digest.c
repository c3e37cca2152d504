#include "base/digest.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <pthread.h>

bool digest_fields(const struct span *fields, size_t count, struct digest *out) {
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool good = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    for (size_t i = 0; good && i < count; i++) {
        uint64_t len = fields[i].len;
        good = EVP_DigestUpdate(context, &len, sizeof len) &&
               EVP_DigestUpdate(context, fields[i].at, fields[i].len);
    }
    good = good && EVP_DigestFinal_ex(context, out->bytes, NULL);
    EVP_MD_CTX_free(context);
    return good;
}

static EVP_MD *sha256; /* looking it up takes a lock, and longer than hashing a key */

static void fetch_sha256(void) {
    sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

bool digest_bytes(struct span bytes, struct digest *out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fetch_sha256);
    return sha256 && EVP_Digest(bytes.at, bytes.len, out->bytes, NULL, sha256, NULL);
}

bool digest_keyed(const struct digest *key, const struct span *fields, size_t count,
                  struct digest *out) {
    struct digest plain;
    return digest_fields(fields, count, &plain) &&
           HMAC(EVP_sha256(), key->bytes, sizeof key->bytes, plain.bytes, sizeof plain.bytes,
                out->bytes, NULL);
}

struct span digest_hex(const struct digest *digest, char out[DIGEST_HEX_SIZE]) {
    for (size_t i = 0; i < DIGEST_HEX_SIZE; i++)
        out[i] = "0123456789abcdef"[digest->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return (struct span){out, DIGEST_HEX_SIZE};
}
