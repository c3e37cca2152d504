#include "base/digest.h"

#include <openssl/evp.h>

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
