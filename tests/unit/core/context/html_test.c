#include "unit.h"

#include <time.h>

#include "core/context/html.h"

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
        {"x < 5, y <3, 10&#150;20", "x < 5, y <3, 10–20"},
        /* Each value stays in its column. */
        {"<table><tr><th>Item<th>Credit<th>Debit<tr><td>Rent<td><td>900</table>",
         "Item | Credit | Debit\nRent |  | 900"},
        {"<table>\n<tr>\n<th> </th>\n<th>Q1</th></tr>\n<tr><td>a</td> <td></td></tr></table>z",
         " | Q1\na | \nz"},
        {"<table><tr><td colspan=2>Total<td>9<tr><td>a<td>b<td>c</table>",
         "Total | (as left) | 9\na | b | c"},
        {"<table><tr><td colspan=100>All<tr><td>a<td>b</table>", "All | (as left)\na | b"},
        {"<table><tr><td rowspan=2>a<td>b<td rowspan=3>c<tr><td>d<tr><td>e<tr><td>f</table>",
         "a | b | c\n(as above) | d | (as above)\ne |  | (as above)\nf"},
        {"<table><thead><tr><td rowspan=0>a<td>b<tr><td>c</thead><tbody><tr><td>d<td>e</table>",
         "a | b\n(as above) | c\nd | e"},
        {"<table><tr><td><p>a</p><p>5<br>0</p><td>x|y<td hidden>no<td>z</table>",
         "a; 5; 0 | x\\|y | z"},
        {"<table><tr><td style='visibility: hidden'>no<td>b</table>", " | b"},
        {"<table><tr><td>a<td><table><tr><td>1<td>2<tr><td>3<td>4</table><td>b</table>",
         "a | [table: 1 | 2; 3 | 4] | b"},
        {"<table><caption>Plans</caption><tr><td>SSO<td><img alt=No src=x></table>",
         "Plans\nSSO | [image: No]"},
        /* What an element's look says. */
        {"<del>$50</del><ins>$40</ins>", "[deleted: $50][inserted: $40]"},
        {"<s> $50 </s> <span style='color:red; TEXT-DECORATION: line-through'>$45</span><s></s>",
         "[deleted: $50] [deleted: $45]"},
        {"<del><p>a</p><p>b</p></del>c", "[deleted: a\nb]\nc"},
        {"10<sup>2</sup> H<sub>2</sub>O $5<sup>99</sup>", "10^(2) H_(2)O $5^(99)"},
        {"<math><mfrac><mn>1</mn> <msup><mi>x</mi><mn>2</mn></msup></mfrac></math>",
         "(1)/((x)^(2))"},
        {"He said <q>no</q><blockquote>yes</blockquote>", "He said \"no\"\n[quote: yes]"},
        {"<p style='display:none!important'>no</p>yes", "yes"},
        {"<input type=checkbox checked> a <input type=radio> b <input value=7>", "[x] a [ ] b [7]"},
        {"<select><option>S<option selected>M</select>", "[choices: S\nM (selected)]"},
        {"<button>1</button><button>2</button>", "1 2"},
        /* Items keep their numbers. */
        {"<ol><li>a<ul><li>x<li>y</ul><li><p>b<li></li><li>d</ol>",
         "1. a\n  x\n  y\n2. b\n3. \n4. d"},
        {"<ol start=4 type=I><li>a<li value=9>b<li hidden>no<li>c</ol>", "IV. a\nIX. b\nX. c"},
        {"<ol type=a start=26><li>a<li>b</ol>", "z. a\naa. b"},
        {"<ol reversed><li>a<li>b<li>c</ol>", "3. a\n2. b\n1. c"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct buf out = buf_with_limit(KIB);
        assert_true(html_add_text(&out, span_of(rows[i][0])));
        assert_false(out.failed);
        assert_span_equal(buf_span(&out), rows[i][1]);
        buf_free(&out);
    }
}

static void long_text_is_whole(void **state) {
    (void)state;
    struct buf html = buf_with_limit(MIB), want = html, out = html;
    for (int i = 0; i < 5000; i++) {
        buf_printf(&html, "<div title='%d'>한%d&amp;", i, i);
        buf_printf(&want, "%s한%d&", i ? "\n" : "", i);
    }
    assert_true(html_add_text(&out, buf_span(&html)));
    assert_true(span_equal(buf_span(&out), buf_span(&want)));
    buf_free(&html);
    buf_free(&want);
    buf_free(&out);
}

/* Wherever the parsers change, the page is read rightly or not at all. */
static void a_deep_page_never_shows_what_is_hidden(void **state) {
    (void)state;
    static const char *const pieces[][2] = {
        {"<div>a<span hidden>x<b>y</b></span>", "a"},
        {"<div>a<!-- <b>x</b> -->", "a"},
        {"<div title='<b>x'>a", "a"},
        {"<div>a<script>'<b>x'</script>", "a"},
        {"<div><del>a<b>b</b></del>", "[deleted: ab]"},
    };
    for (size_t i = 0; i < COUNT(pieces); i++) {
        size_t whole = 0;
        for (int shift = 0; shift < 40; shift++) {
            struct buf html = buf_with_limit(MIB), want = html, out = html;
            buf_printf(&html, "%*s", shift, "");
            for (int n = 0; n < 600; n++) {
                buf_add_text(&html, pieces[i][0]);
                buf_printf(&want, "%s%s", n ? "\n" : "", pieces[i][1]);
            }
            bool is_whole = html_add_text(&out, buf_span(&html));
            assert_span_equal(buf_span(&out), is_whole ? buf_text(&want) : "");
            whole += is_whole;
            buf_free(&html);
            buf_free(&want);
            buf_free(&out);
        }
        assert_true(whole > 0);
    }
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
    bool is_whole = false;
    for (int run = 0; run < 2; run++) {
        clock_t began = clock();
        is_whole = html_add_text(&out, buf_span(&html));
        double seconds = (double)(clock() - began) / CLOCKS_PER_SEC;
        least = MIN(least, seconds);
    }
    assert_int_equal(span_contains(buf_span(&out), "core"), is_whole);
    buf_free(&html);
    buf_free(&out);
    return least;
}

/* 16 times the input would take 256 times as long if the time were quadratic. */
static void time_is_linear(void **state) {
    (void)state;
    static const struct pattern patterns[] = {
        {"", "<div>", "core", "</div>", false},
        {"", "<b><i>", "core", "</u>", false},
        {"", "<table><td>", "core", "", false},
        {"<p", " a", ">core", "", true},
        {"<a", "><tag", ">core", "</z>", true},
        {"<table><td rowspan=0 colspan=999>", "<tr><td>", "core", "", false},
    };
    for (size_t i = 0; i < COUNT(patterns); i++) {
        double small = cpu_seconds(&patterns[i], 2500), large = cpu_seconds(&patterns[i], 40000);
        if (large > 80 * small + 0.01)
            fail_msg("%s: %.4f s, then %.4f s", patterns[i].repeated, small, large);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_is_what_a_reader_sees), cmocka_unit_test(long_text_is_whole),
        cmocka_unit_test(a_deep_page_never_shows_what_is_hidden), cmocka_unit_test(time_is_linear)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
