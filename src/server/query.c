#include "server/query.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/text.h"

bool query_decode_name(struct span encoded, bool in_query, struct buf *name) {
    for (size_t i = 0; i < encoded.len; i++) {
        char c = (char)(in_query && encoded.at[i] == '+' ? ' ' : encoded.at[i]);
        if (c == '%' && i + 2 < encoded.len && isxdigit((unsigned char)encoded.at[i + 1]) &&
            isxdigit((unsigned char)encoded.at[i + 2])) {
            c = (char)strtol((char[]){encoded.at[i + 1], encoded.at[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        buf_add_char(name, c);
    }
    return !name->failed && text_is_identifier(buf_span(name));
}
