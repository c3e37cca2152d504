#include "services/upstream/credentials/renewal.h"

#include <inttypes.h>

#include "core/config/secret_file.h"
#include "services/upstream/credentials/token_request.h"

enum { COMMAND_POLL_MS = 10 };

static int64_t unix_ms(void) {
    return clock_system_us() / 1000;
}

static bool ask_issuer(struct renewal *r, const struct credential *credential, struct pool *pool,
                       struct task *wake, struct token **token, struct error *error) {
    struct post *post = &r->post;
    if (!post->is_open) {
        post_reset(post);
        post->reply = buf_with_limit(SECRET_BYTES_MAX);
        if (!token_request_write(credential, unix_ms() / 1000, &post->head, &r->text, error))
            return true;
        post_start(post, pool_loop(pool), pool, credential->issuer, buf_span(&r->text),
                   credential->timeout_ms, wake);
    }
    if (!post_advance(post))
        return false;
    if (post_succeeded(post)) {
        *token = token_from_reply(buf_span(&post->reply), unix_ms(), error);
    } else {
        *error = post->failure;
        token_explain_refusal(buf_span(&post->reply), error);
    }
    if (!*token)
        error_format(error, "the token server %s: %s", credential->issuer->host, error->message);
    return true;
}

static bool run_command(struct renewal *r, const struct credential *credential,
                        struct token **token, struct error *error) {
    if (!r->command.pid && !token_command_start(&r->command, credential, error))
        return true;
    int result = token_command_poll(&r->command, &r->text, error);
    int64_t now = clock_now();
    if (result == 1)
        *token = token_from_output(&r->text, unix_ms(), error);
    if (result != IO_WAIT)
        return true;
    r->ask_again_at = clock_after_ms(now, COMMAND_POLL_MS);
    error_format(error, "it did not end within token_timeout_ms (%" PRId64 ")",
                 credential->timeout_ms);
    return now >= clock_after_ms(r->started_at, credential->timeout_ms);
}

bool renewal_advance(struct renewal *r, const struct credential *credential, struct pool *pool,
                     struct task *wake, struct token **token, struct error *error) {
    const struct aws_settings *aws = &credential->aws;
    if (!r->started_at)
        *r = (struct renewal){clock_now(), NEVER,
                              .text =
                                  buf_with_limit((credential->issuer ? 4 : 1) * SECRET_BYTES_MAX)};
    *token = NULL;
    if (credential->issuer)
        return ask_issuer(r, credential, pool, wake, token, error);
    if (credential->source == CREDENTIAL_COMMAND)
        return run_command(r, credential, token, error);
    if (credential->source == CREDENTIAL_AWS_KEYS)
        *token = token_new(span_of(aws->session_token), span_of(aws->access_key_id),
                           span_of(aws->secret_access_key), NONE, error);
    else if (secret_file_read(credential->api_key_file, &r->text, error))
        *token = token_new(buf_span(&r->text), SPAN_NONE, SPAN_NONE, NONE, error);
    return true;
}

void renewal_close(struct renewal *r) {
    post_reset(&r->post);
    token_command_close(&r->command);
    buf_free(&r->text);
    r->started_at = 0;
}
