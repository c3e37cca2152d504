#include "app/admin/query.h"

#include "lib/base/text.h"
#include "lib/net/io/url.h"

bool query_decode_name(struct span encoded, bool in_query, struct buf *name) {
    while (encoded.len) {
        bool is_space = in_query && encoded.at[0] == '+';
        char c = url_take_byte(&encoded);
        buf_add_char(name, (char)(is_space ? ' ' : c));
    }
    return !name->failed && text_is_identifier(buf_span(name));
}
