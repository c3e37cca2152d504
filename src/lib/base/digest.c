#include "lib/base/digest.h"

/* The EVP interface allocates and looks up for longer than it takes to hash a key. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

bool digest_fields(const struct span *fields, size_t count, struct digest *out) {
    SHA256_CTX context;
    SHA256_Init(&context);
    for (size_t i = 0; i < count; i++) {
        uint64_t len = fields[i].len;
        SHA256_Update(&context, &len, sizeof len);
        SHA256_Update(&context, fields[i].at, fields[i].len);
    }
    return SHA256_Final(out->bytes, &context);
}

bool digest_bytes(struct span bytes, struct digest *out) {
    SHA256_CTX context;
    return SHA256_Init(&context) && SHA256_Update(&context, bytes.at, bytes.len) &&
           SHA256_Final(out->bytes, &context);
}

/* One of HMAC's two passes. */
static bool digest_under_key(const struct digest *key, unsigned char pad, struct digest *digest) {
    unsigned char text[SHA256_CBLOCK + sizeof digest->bytes];
    for (size_t i = 0; i < SHA256_CBLOCK; i++)
        text[i] = (i < sizeof key->bytes ? key->bytes[i] : 0) ^ pad;
    memcpy(text + SHA256_CBLOCK, digest->bytes, sizeof digest->bytes);
    return digest_bytes((struct span){(const char *)text, sizeof text}, digest);
}

bool digest_keyed(const struct digest *key, const struct span *fields, size_t count,
                  struct digest *out) {
    struct digest digest;
    bool good = digest_fields(fields, count, &digest) && digest_under_key(key, 0x36, &digest) &&
                digest_under_key(key, 0x5C, &digest);
    *out = digest;
    return good;
}

struct span digest_hex(const struct digest *digest, char out[DIGEST_HEX_SIZE]) {
    for (size_t i = 0; i < DIGEST_HEX_SIZE; i++)
        out[i] = "0123456789abcdef"[digest->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return (struct span){out, DIGEST_HEX_SIZE};
}
