/* A token server's reply gives a token that fits a header, or a reason. Any head can be signed. */
#include "fuzz.h"
#include "services/upstream/credentials/sigv4.h"
#include "services/upstream/credentials/token.h"

#define UNIX_S INT64_C(1800000000)

static void sign(struct span lines, const struct token *token) {
    struct sigv4 how = {.key_id = token ? token->key_id : "id",
                        .secret = token ? token->secret : "secret",
                        .session_token = token ? token->text : NULL,
                        .region = "us-east-1",
                        .service = "bedrock",
                        .unix_s = UNIX_S};
    struct buf head = buf_with_limit(OUTPUT_MAX);
    buf_add(&head, lines);
    buf_add_text(&head, "\r\n");
    sigv4_sign(&head, &how);
    CHECK(!head.failed && span_starts(buf_span(&head), "POST ") == span_starts(lines, "POST "));
    buf_free(&head);
}

static void check_token(struct token *token, const struct error *error) {
    CHECK(token || error->message[0]);
    if (!token)
        return;
    CHECK(token->key_id ? token->secret : token->text);
    CHECK(token->lifetime_ms > 0 || token->lifetime_ms == NONE);
    CHECK(!token->text || !strpbrk(token->text, "\r\n "));
    if (token->key_id)
        sign(SPAN("POST / HTTP/1.1\r\nhost: a"), token);
    token_release(token);
}

static void fuzz(struct span input) {
    struct error error = {""}, refusal = {"401"};
    check_token(token_from_reply(input, UNIX_S * 1000, &error), &error);
    token_explain_refusal(input, &refusal);
    CHECK(!strchr(refusal.message, '\n'));

    struct buf output = buf_with_limit(OUTPUT_MAX);
    buf_add(&output, input);
    error.message[0] = '\0';
    check_token(token_from_output(&output, UNIX_S * 1000, &error), &error);
    buf_free(&output);

    if (!memchr(input.at, '\0', input.len)) /* which no head holds */
        sign(input, NULL);
}
