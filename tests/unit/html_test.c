#include "unit.h"

#include <time.h>

#include "context/html.h"

static void text_is_what_a_reader_sees(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {"", ""},
        {"plain  text", "plain text"},
        {"<h1>Title</h1><p>One <b>bold</b>\n word.</p><p>Two<br>lines",
         "Title\nOne bold word.\nTwo\nlines"},
        {"<b>a</b> <i>b</i><u>c</u>", "a bc"},
        {"<style>p{}</style><script>if (a<b) x('<p>')</script><!-- no -->yes", "yes"},
        {"<nav><ul><li>Home</li></ul></nav><div hidden><p>no</p></div>yes", "yes"},
        {"&lt;a&gt; &amp; &eacute;&#x1F600; a &b", "<a> & é😀 a &b"},
        {"<meta charset=\"iso-8859-1\"><p>한국어 é", "한국어 é"},
        {"<table><tr><th>a<th>b<tr><td>1<td>2</table>", "a | b\n1 | 2"},
        {"<pre>if x:\n  y</pre>z", "if x:\n  y\nz"},
        {"<html><body>in</body></html><p>after", "in\nafter"},
        {"<!DOCTYPE x SYSTEM \"absent.dtd\"><p>&secret;", "&secret;"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct buf out = buf_with_limit(KIB);
        html_add_text(&out, span_of(rows[i][0]));
        assert_false(out.failed);
        assert_span_equal(buf_span(&out), rows[i][1]);
        buf_free(&out);
    }
}

static void long_text_is_whole(void **state) {
    (void)state;
    struct buf html = buf_with_limit(MIB), want = html, out = html;
    for (int i = 0; i < 5000; i++) {
        buf_printf(&html, "<div title='%d'>한%d&amp;<script>'%d'</script>", i, i, i);
        buf_printf(&want, "%s한%d&", i ? "\n" : "", i);
    }
    html_add_text(&out, buf_span(&html));
    assert_true(span_equal(buf_span(&out), buf_span(&want)));
    buf_free(&html);
    buf_free(&want);
    buf_free(&out);
}

struct pattern {
    const char *start, *repeated, *middle, *closing;
    bool numbered;
};

static double cpu_seconds(const struct pattern *pattern, int count) {
    struct buf html = buf_with_limit(16 * MIB), out = html;
    buf_add_text(&html, pattern->start);
    for (int i = 0; i < count; i++) {
        buf_add_text(&html, pattern->repeated);
        if (pattern->numbered)
            buf_add_int(&html, i);
    }
    buf_add_text(&html, pattern->middle);
    for (int i = 0; i < count; i++)
        buf_add_text(&html, pattern->closing);
    double least = 1e9;
    for (int run = 0; run < 2; run++) {
        clock_t began = clock();
        html_add_text(&out, buf_span(&html));
        double seconds = (double)(clock() - began) / CLOCKS_PER_SEC;
        least = MIN(least, seconds);
    }
    assert_contains(buf_text(&out), "core");
    buf_free(&html);
    buf_free(&out);
    return least;
}

/* 16 times the input would take 256 times as long if the time were quadratic. */
static void time_is_linear(void **state) {
    (void)state;
    static const struct pattern patterns[] = {
        {"", "<div>", "core", "</div>", false}, {"", "<b><i>", "core", "</u>", false},
        {"", "<table><td>", "core", "", false}, {"<p", " a", ">core", "", true},
        {"<a", "><tag", ">core", "</z>", true},
    };
    for (size_t i = 0; i < COUNT(patterns); i++) {
        double small = cpu_seconds(&patterns[i], 2500), large = cpu_seconds(&patterns[i], 40000);
        if (large > 80 * small + 0.01)
            fail_msg("%s: %.4f s, then %.4f s", patterns[i].repeated, small, large);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(text_is_what_a_reader_sees),
                                       cmocka_unit_test(long_text_is_whole),
                                       cmocka_unit_test(time_is_linear)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
