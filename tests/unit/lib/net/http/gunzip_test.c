#include "lib/net/http/gunzip.h"

#include <zlib.h>

#include "lib/base/buf.h"
#include "unit.h"

static void add_member(struct buf *out, struct span plain) {
    z_stream z = {0};
    assert_int_equal(deflateInit2(&z, 6, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY), Z_OK);
    z.next_in = (Bytef *)plain.at;
    z.avail_in = (uInt)plain.len;
    z.avail_out = (uInt)deflateBound(&z, plain.len);
    z.next_out = (Bytef *)buf_reserve(out, z.avail_out);
    assert_int_equal(deflate(&z, Z_FINISH), Z_STREAM_END);
    out->len += z.total_out;
    deflateEnd(&z);
}

enum ending { WHOLE, CUT, DAMAGED };

static enum ending decode(struct span packed, size_t step, size_t room, struct buf *out) {
    struct gunzip *g = gunzip_new();
    ssize_t count = 0;
    buf_clear(out);
    for (; packed.len && count == 0; packed = span_after(packed, step)) {
        assert_true(gunzip_add(g, span_head(packed, step)));
        while ((count = gunzip_take(g, buf_reserve(out, room), room)) > 0)
            out->len += (size_t)count;
    }
    enum ending ending = count < 0 ? DAMAGED : gunzip_is_whole(g) ? WHOLE : CUT;
    gunzip_free(g);
    return ending;
}

static void test_any_piece_size_gives_the_same_text(void **state) {
    (void)state;
    struct buf plain = buf_with_limit(MIB), packed = buf_with_limit(MIB), out = buf_with_limit(MIB);
    for (int i = 0; i < 200; i++)
        buf_printf(&plain, "data: %d%40s\n\n", i * i, "");
    add_member(&packed, span_head(buf_span(&plain), 100));
    add_member(&packed, SPAN(""));
    add_member(&packed, span_after(buf_span(&plain), 100));
    static const size_t sizes[] = {1, 2, 7, 100, 64 * KIB};
    for (size_t i = 0; i < COUNT(sizes) * COUNT(sizes); i++) {
        size_t step = sizes[i / COUNT(sizes)], room = sizes[i % COUNT(sizes)];
        assert_int_equal(decode(buf_span(&packed), step, room, &out), WHOLE);
        assert_true(span_equal(buf_span(&out), buf_span(&plain)));
    }
    buf_free(&plain);
    buf_free(&packed);
    buf_free(&out);
}

static void test_cut_or_damaged_data_is_not_whole(void **state) {
    (void)state;
    struct buf packed = buf_with_limit(KIB), out = buf_with_limit(MIB);
    add_member(&packed, SPAN("some text, some text"));
    for (size_t len = 1; len < packed.len; len++)
        assert_int_equal(decode(span_head(buf_span(&packed), len), KIB, KIB, &out), CUT);
    packed.data[packed.len - 5] ^= 1; /* in the checksum */
    assert_int_equal(decode(buf_span(&packed), KIB, KIB, &out), DAMAGED);
    assert_int_equal(decode(buf_span(&packed), 1, 1, &out), DAMAGED);
    assert_int_equal(decode(SPAN("{\"not\":\"gzip\"}"), KIB, KIB, &out), DAMAGED);
    buf_free(&packed);
    buf_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_piece_size_gives_the_same_text),
        cmocka_unit_test(test_cut_or_damaged_data_is_not_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
