/* However a message's bytes are split, its framing is the same. URLs and dates ride along. */
#include "fuzz.h"
#include "lib/net/http/http_parser.h"
#include "lib/net/io/url.h"

static enum http_parsed read_message(struct span input, size_t piece_len, enum http_expect expect,
                                     struct buf *seen) {
    struct http_parser parser = {0};
    http_parser_start(&parser, expect, 64 * KIB);
    enum http_parsed parsed = PARSED_NOTHING;
    while (input.len && parsed == PARSED_NOTHING) {
        struct span piece = take_piece(&input, piece_len);
        char *copy = exact_copy(piece);
        piece.at = copy;
        while ((parsed = http_parse(&parser, &piece)) == PARSED_HEAD || parsed == PARSED_BODY) {
            if (parsed == PARSED_BODY)
                buf_add(seen, parser.body);
            for (size_t i = 0; parsed == PARSED_HEAD && i < parser.head.header_count; i++) {
                struct http_header header = parser.head.headers[i];
                CHECK(!span_contains(header.value, "\n") && !span_contains(header.value, "\r"));
                http_add_header(seen, header.name, header.value);
            }
        }
        free(copy);
    }
    http_parser_drop_head(&parser);
    return parsed;
}

static void fuzz(struct span input) {
    unsigned choice = take_byte(&input);
    enum http_expect expect = choice & 1 ? EXPECT_RESPONSE : EXPECT_REQUEST;
    struct buf whole = buf_with_limit(OUTPUT_MAX), split = buf_with_limit(OUTPUT_MAX);
    bool whole_ends = read_message(input, SIZE_MAX, expect, &whole) == PARSED_END;
    bool split_ends = read_message(input, 1 + choice / 2, expect, &split) == PARSED_END;
    CHECK(whole_ends == split_ends);
    CHECK(!whole_ends || span_equal(buf_span(&whole), buf_span(&split)));
    buf_free(&whole);
    buf_free(&split);

    struct url url;
    struct error error;
    if (url_parse(input, &url, &error))
        CHECK(url.host.len && !span_contains(url.authority, "\n") && !span_contains(url.path, " "));
}
