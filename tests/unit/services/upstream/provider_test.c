/* The head that each kind of upstream is sent. Nothing is sent here. */
#include "services/upstream/provider.h"

#include <stdio.h>

#include "configs.h"

static struct config *config_of(const char *keys) {
    char text[256];
    snprintf(text, sizeof text, "upstreams: {u: {url: http://127.0.0.1:1/v1, %s}}\n", keys);
    return config_from(text);
}

static void expect_head(const struct upstream_request *request, const char *wanted) {
    struct buf head = buf_with_limit(KIB);
    provider_write_head(&head, request);
    assert_string_equal(buf_text(&head), wanted);
    buf_free(&head);
}

#define START "POST /v1/x HTTP/1.1\r\nhost: 127.0.0.1:1\r\n"
#define VERSION "anthropic-version: 2023-06-01\r\n"
#define LENGTH "content-length: 5\r\n"

static void each_kind_signs_last_and_over_all_parts(void **state) {
    (void)state;
    static const struct {
        const char *keys;
        enum api api;
        const char *head;
    } rows[] = {
        {"kind: openai, api_key: k", API_CHAT, START LENGTH "authorization: Bearer k\r\n\r\n"},
        {"kind: azure, api_key: k", API_CHAT, START LENGTH "api-key: k\r\n\r\n"},
        {"kind: anthropic, api_key: k", API_MESSAGES, START VERSION LENGTH "x-api-key: k\r\n\r\n"},
        {"kind: vllm, api_key: k", API_MESSAGES,
         START VERSION LENGTH "authorization: Bearer k\r\n\r\n"},
        {"api_key: k", API_CHAT, START LENGTH "authorization: Bearer k\r\n\r\n"},
        {"api_key: k", API_MESSAGES,
         START VERSION LENGTH "x-api-key: k\r\nauthorization: Bearer k\r\n\r\n"},
        {"kind: openai", API_CHAT, START LENGTH "\r\n"},
    };
    const struct span body[] = {SPAN("ab"), SPAN("cde")};
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct config *config = config_of(rows[i].keys);
        expect_head(&(struct upstream_request){config->upstreams, .api = rows[i].api,
                                               .method = SPAN("POST"), .path = SPAN("/x"),
                                               .body = body, .part_count = COUNT(body)},
                    rows[i].head);
        config_release(config);
    }
}

static void a_page_on_another_server_sees_no_credential(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {"http://127.0.0.1:1/m",
         "GET /m HTTP/1.1\r\nhost: 127.0.0.1:1\r\nx-a: b\r\nauthorization: Bearer k\r\n\r\n"},
        {"http://127.0.0.1:2/m", "GET /m HTTP/1.1\r\nhost: 127.0.0.1:2\r\n\r\n"}};
    struct config *config = config_of("kind: vllm, api_key: k, headers: {x-a: b}");
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct origin *page = origin_new(rows[i][0], NULL, &(struct error){0});
        expect_head(
            &(struct upstream_request){config->upstreams, .page = page, .method = SPAN("GET")},
            rows[i][1]);
        origin_free(page);
    }
    config_release(config);
}

static void every_kind_has_a_whole_row(void **state) {
    (void)state;
    for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
        const struct provider *provider = provider_of(&(struct upstream){.kind = kind});
        assert_true(provider->write_url != NULL);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_signs_last_and_over_all_parts),
        cmocka_unit_test(a_page_on_another_server_sees_no_credential),
        cmocka_unit_test(every_kind_has_a_whole_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
