/* However a form's bytes are split, its parts are the same. The first line is its content type. */
#include "fuzz.h"
#include "lib/net/http/multipart.h"

static struct buf read_parts(struct span input, size_t piece_len) {
    struct buf seen = buf_with_limit(OUTPUT_MAX);
    struct multipart form;
    enum multipart_event event = MULTIPART_WAIT;
    bool is_form = multipart_start(&form, span_cut(&input, '\n'));
    while (is_form && input.len && event != MULTIPART_BAD) {
        multipart_add(&form, take_piece(&input, piece_len));
        while ((event = multipart_next(&form)) == MULTIPART_PART || event == MULTIPART_DATA) {
            if (event == MULTIPART_DATA)
                buf_add(&seen, form.data);
            else
                buf_printf(&seen, "<%s %s>", buf_text(&form.name), buf_text(&form.filename));
        }
    }
    buf_printf(&seen, "<%d>", (int)event);
    multipart_free(&form);
    return seen;
}

static void fuzz(struct span input) {
    size_t piece_len = 1 + take_byte(&input);
    struct buf whole = read_parts(input, 512 * KIB), split = read_parts(input, piece_len);
    CHECK(span_equal(buf_span(&whole), buf_span(&split)));
    buf_free(&whole);
    buf_free(&split);
}
