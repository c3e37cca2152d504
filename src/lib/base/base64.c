#include "lib/base/base64.h"

#include <limits.h>
#include <openssl/evp.h>

void base64_add_encoded(struct buf *out, struct span bytes) {
    out->failed |= bytes.len > INT_MAX / 2;
    char *room = out->failed ? NULL : buf_reserve(out, (bytes.len + 2) / 3 * 4 + 1);
    if (room)
        out->len += (size_t)EVP_EncodeBlock((unsigned char *)room, (const unsigned char *)bytes.at,
                                            (int)bytes.len);
}

bool base64_add_decoded(struct buf *out, struct span text) {
    char *room = text.len % 4 || text.len > INT_MAX ? NULL : buf_reserve(out, text.len / 4 * 3 + 1);
    if (!room || text.len == 0)
        return room != NULL;
    int len = EVP_DecodeBlock((unsigned char *)room, (const unsigned char *)text.at, (int)text.len);
    if (len != (int)(text.len / 4 * 3)) /* less, if it passed over white space */
        return false;
    out->len += (size_t)len - span_ends(text, "=") - span_ends(text, "==");
    return true;
}
