#include "services/webhook/webhook_request.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "lib/base/base64.h"
#include "lib/base/text.h"
#include "lib/json/write.h"
#include "lib/net/http/fetch.h"

enum { SLACK_TEXT_MAX = 4000 }; /* Slack splits a longer message */

bool webhook_id_is_valid(struct span id) {
    for (size_t i = 0; i < id.len; i++)
        if (id.at[i] <= ' ' || id.at[i] > '~' || id.at[i] == '.')
            return false;
    return id.len > 0 && id.len <= IDENTIFIER_MAX;
}

static const char *slack_entity(char c) {
    return c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : NULL;
}

void webhook_add_slack_body(struct buf *body, struct span text) {
    text = text_clip(text, SLACK_TEXT_MAX);
    buf_add_text(body, "{\"text\":\"");
    while (text.len) {
        size_t plain = 0;
        while (plain < text.len && !slack_entity(text.at[plain]))
            plain++;
        jwrite_inner(body, span_head(text, plain));
        if (plain < text.len)
            buf_add_text(body, slack_entity(text.at[plain]));
        text = span_after(text, plain + 1);
    }
    buf_add_text(body, "\",\"mrkdwn\":false,\"unfurl_links\":false,\"unfurl_media\":false}");
}

static void add_signature(struct buf *head, struct span key, struct span id, int64_t unix_s,
                          struct span body) {
    struct buf content = buf_with_limit(body.len + KIB);
    buf_printf(&content, "%.*s.%" PRId64 ".", SPAN_ARG(id), unix_s);
    buf_add(&content, body);
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    if (content.failed || !HMAC(EVP_sha256(), key.at, (int)key.len, (unsigned char *)content.data,
                                content.len, digest, &size))
        head->failed = true;
    buf_free(&content);
    buf_add_text(head, "webhook-signature: v1,");
    base64_add_encoded(head, (struct span){(const char *)digest, size});
    buf_add_text(head, "\r\n");
}

void webhook_add_head(struct buf *head, const struct webhook *webhook, struct span id,
                      int64_t unix_s, struct span body) {
    fetch_add_request_line(head, webhook->origin, SPAN("POST"), webhook->final_slashes, SPAN_NONE);
    buf_printf(head,
               "user-agent: pacer/" PACER_VERSION "\r\n"
               "content-type: application/json\r\n"
               "content-length: %zu\r\n"
               "webhook-id: %.*s\r\n"
               "webhook-timestamp: %" PRId64 "\r\n",
               body.len, SPAN_ARG(id), unix_s);
    if (webhook->signing_key.at)
        add_signature(head, webhook->signing_key, id, unix_s, body);
    buf_add_text(head, "\r\n");
}
