#include "lib/net/io/origin.h"
#include "unit.h"

static void test_urls_come_apart(void **state) {
    (void)state;
    static const struct {
        const char *text, *authority, *host, *path, *query;
        int port;
    } rows[] = {
        {"http://a.test", "a.test", "a.test", "", "", 80},
        {"HTTPS://a.test/v1//", "a.test", "a.test", "/v1", "", 443},
        {"http://[::1]:81/v1?x=/y?", "[::1]:81", "::1", "/v1", "x=/y?", 81},
        {"http://a.test?x=@b.test", "a.test", "a.test", "", "x=@b.test", 80},
        {"http://u:p@ss@a.test:65535/@", "a.test:65535", "a.test", "/@", "", 65535},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct url url;
        struct error error;
        assert_true(url_parse(span_of(rows[i].text), &url, &error));
        assert_span_equal(url.authority, rows[i].authority);
        assert_span_equal(url.host, rows[i].host);
        assert_span_equal(url.path, rows[i].path);
        assert_span_equal(url.query, rows[i].query);
        assert_int_equal(url.port, rows[i].port);
        assert_int_equal(url.tls, rows[i].port == 443);
    }
}

static void test_bad_urls_are_refused_without_being_repeated(void **state) {
    (void)state;
    static const char *const rows[] = {"",
                                       "secret.test",
                                       "ftp://secret",
                                       "http://",
                                       "http:///secret",
                                       "http://secret:",
                                       "http://secret:0",
                                       "http://secret:65536",
                                       "http://secret:8x",
                                       "http://[::1",
                                       "http://[::1]x",
                                       "http://[]",
                                       "http://::1",
                                       "http://secret/a b",
                                       "http://secret/\r\nX: y",
                                       "http://secret/#a",
                                       "http://secret\\b",
                                       "http://secret@",
                                       "http://secreté"};
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct url url;
        struct error error;
        if (url_parse(span_of(rows[i]), &url, &error))
            fail_msg("accepted %s", rows[i]);
        assert_null(strstr(error.message, "secret"));
    }
}

static void test_loopback_hosts(void **state) {
    (void)state;
    static const char *const own[] = {"localhost", "LOCALHOST", "127.0.0.1", "127.9.8.7", "::1"};
    static const char *const foreign[] = {
        "", "0.0.0.0", "::", "192.0.2.1", "127.0.0.1.test", "localhost.test"};
    for (size_t i = 0; i < COUNT(own); i++)
        assert_true(url_host_is_loopback(span_of(own[i])));
    for (size_t i = 0; i < COUNT(foreign); i++)
        assert_false(url_host_is_loopback(span_of(foreign[i])));
}

static void test_no_proxy_lists(void **state) {
    (void)state;
    static const struct {
        const char *list, *host;
        bool want;
    } rows[] = {
        {"", "a.test", false},
        {" , ,.", "a.test", false},
        {"*", "a.test", true},
        {"b.test, A.Test ", "a.test", true},
        {"a.test", "x.a.test", true},
        {".a.test", "a.test", true},
        {"*.a.test", "x.a.test", true},
        {"a.test", "xa.test", false},
        {"x.a.test", "a.test", false},
        {"a.test:443", "a.test", true},
        {"a.test:80", "a.test", false},
        {"192.0.2.1", "192.0.2.1", true},
        {"192.0.2.1", "192.0.2.10", false},
        {"192.0.2.0/25", "192.0.2.127", true},
        {"192.0.2.0/25", "192.0.2.128", false},
        {"192.0.2.0/33", "192.0.2.0", false},
        {"0.0.0.0/0", "a.test", false},
        {"::1", "::1", true},
        {"[::1]:443", "::1", true},
        {"2001:db8::/32", "2001:db8:1::1", true},
        {"2001:db8::/32", "2001:db9::1", false},
    };
    for (size_t i = 0; i < COUNT(rows); i++)
        if (origin_bypasses_proxy(span_of(rows[i].list), span_of(rows[i].host), 443) !=
            rows[i].want)
            fail_msg("\"%s\" and %s", rows[i].list, rows[i].host);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_urls_come_apart),
        cmocka_unit_test(test_bad_urls_are_refused_without_being_repeated),
        cmocka_unit_test(test_loopback_hosts),
        cmocka_unit_test(test_no_proxy_lists),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
