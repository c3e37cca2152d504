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

#define VERTEX "kind: vertex, project: p, region: us-east5, api_key: k"
#define AT_VERTEX "/projects/p/locations/us-east5"
#define BEDROCK "kind: bedrock, region: eu-west-1, api_key: k"
#define AZURE "url: 'https://a.services.ai.azure.com?api-version=1', api_key: k"
enum ask { WHOLE, STREAM, COUNTING };

static void a_model_gets_its_api_and_its_url(void **state) {
    (void)state;
    static const struct {
        const char *keys, *model;
        enum api api;
        enum ask ask;
        const char *target, *line;
    } rows[] = {
        {"kind: gemini, api_key: k", "models/gemini-9", API_GEMINI, STREAM,
         "/v1beta/models/gemini-9:streamGenerateContent?alt=sse",
         "host: generativelanguage.googleapis.com"},
        {"kind: gemini, api_key: k", "../a b?c:d", API_GEMINI, COUNTING,
         "/v1beta/models/..%2Fa%20b%3Fc%3Ad:countTokens", "x-goog-api-key: k"},
        {"kind: gemini, url: 'http://h/v1', api_key: k", "text-embedding-9", API_EMBEDDINGS, WHOLE,
         "/v1/models/text-embedding-9:batchEmbedContents", "host: h"},
        {"kind: gemini, routes: chat, api_key: k", "g", API_CHAT, STREAM, "/v1beta/openai/x",
         "authorization: Bearer k"},
        {"url: 'https://generativelanguage.googleapis.com/v1beta/openai', api_key: k", "g",
         API_CHAT, WHOLE, "/v1beta/openai/x?beta=true", "authorization: Bearer k"},
        {VERTEX, "google/gemini-9", API_GEMINI, WHOLE,
         "/v1beta1" AT_VERTEX "/publishers/google/models/gemini-9:generateContent",
         "host: us-east5-aiplatform.googleapis.com"},
        {VERTEX, "claude-9@2027", API_MESSAGES, STREAM,
         "/v1" AT_VERTEX "/publishers/anthropic/models/claude-9@2027:streamRawPredict",
         "authorization: Bearer k"},
        {VERTEX, "claude-9", API_MESSAGES, COUNTING,
         "/v1" AT_VERTEX "/publishers/anthropic/models/count-tokens:rawPredict", ""},
        {VERTEX, "projects/other/locations/eu/endpoints/7", API_GEMINI, WHOLE,
         "/v1beta1" AT_VERTEX "/endpoints/7:generateContent", ""},
        {VERTEX, "meta/llama-9", API_CHAT, WHOLE, "/v1beta1" AT_VERTEX "/endpoints/openapi/x", ""},
        {VERTEX, "gemini-embedding-001", API_EMBEDDINGS, WHOLE,
         "/v1beta1" AT_VERTEX "/publishers/google/models/gemini-embedding-001:predict", ""},
        {"url: 'https://aiplatform.googleapis.com', api_key: AQ.k", "g", API_GEMINI, WHOLE,
         "/v1beta1/publishers/google/models/g:generateContent", "x-goog-api-key: AQ.k"},
        {BEDROCK, "eu.amazon.nova-v1:0", API_CONVERSE, STREAM,
         "/model/eu.amazon.nova-v1%3A0/converse-stream",
         "host: bedrock-runtime.eu-west-1.amazonaws.com"},
        {BEDROCK, "arn:aws:b/eu.anthropic.Claude", API_MESSAGES, STREAM,
         "/model/arn%3Aaws%3Ab%2Feu.anthropic.Claude/invoke-with-response-stream",
         "authorization: Bearer k"},
        {BEDROCK ", routes: converse", "eu.anthropic.claude", API_CONVERSE, COUNTING,
         "/model/anthropic.claude/count-tokens", ""},
        {BEDROCK, "cohere.embed-v4", API_EMBEDDINGS, WHOLE, "/model/cohere.embed-v4/invoke", ""},
        {AZURE, "claude-9", API_MESSAGES, WHOLE, "/anthropic/v1/x?beta=true", "x-api-key: k"},
        {AZURE, "gpt-9", API_CHAT, WHOLE, "/openai/v1/x?api-version=1&beta=true", "api-key: k"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        char text[512];
        snprintf(text, sizeof text,
                 "upstreams: {u: {provider: none, %s}}\nmodels: {m: {name: '%s'}}\n", rows[i].keys,
                 rows[i].model);
        struct config *config = config_from(text);
        assert_true(config->models->apis & API_BIT(rows[i].api));
        struct buf head = buf_with_limit(KIB);
        provider_write_head(&head,
                            &(struct upstream_request){
                                config->upstreams, .api = rows[i].api, .method = SPAN("POST"),
                                .path = SPAN("/x"), .query = SPAN("beta=true"),
                                .model = span_of(rows[i].model), .streams = rows[i].ask == STREAM,
                                .counts = rows[i].ask == COUNTING});
        struct span rest = span_after(buf_span(&head), strlen("POST "));
        assert_span_equal(span_cut(&rest, ' '), rows[i].target);
        snprintf(text, sizeof text, "\n%s\r\n", rows[i].line);
        assert_true(span_contains(rest, text));
        buf_free(&head);
        config_release(config);
    }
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
        cmocka_unit_test(a_model_gets_its_api_and_its_url),
        cmocka_unit_test(every_kind_has_a_whole_row),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
