#include "features/alerts/alert_sender.h"

#include <inttypes.h>
#include <stdio.h>

#include "lib/base/log.h"
#include "services/webhook/webhook_request.h"

#define SLACK_BODY_LIMIT (64 * KIB)
/* For what another node queued and did not live to send. */
#define LOOK_EVERY_NS (2 * NS_PER_S)
enum { TIMEOUT_MS = 10000, CLAIM_MS = TIMEOUT_MS + 3000 };
enum {
    FIRST_WAIT_MS = 500,
    LONGEST_WAIT_MS = 60000,
    RETRY_AFTER_MAX_MS = 300000,
    HOPELESS_TRIES = 3
};

static void forget(struct alert_sender *s) {
    post_reset(&s->post);
    buf_free(&s->message.json);
    buf_free(&s->message.text);
    buf_free(&s->slack_body);
}

static void start(struct alert_sender *s, struct background_loop *background) {
    char id[32];
    snprintf(id, sizeof id, "alert_%016" PRIx64, s->message.id);
    struct span body = buf_span(&s->message.json);
    s->slack_body = buf_with_limit(SLACK_BODY_LIMIT);
    if (s->webhook->format == WEBHOOK_SLACK) {
        webhook_add_slack_body(&s->slack_body, buf_span(&s->message.text));
        body = buf_span(&s->slack_body);
    }
    post_reset(&s->post);
    webhook_add_head(&s->post.head, s->webhook, span_of(id), clock_system_us() / 1000000, body);
    s->post.head.failed |= s->slack_body.failed;
    post_start(&s->post, background->loop, background->pool, s->webhook->origin, body, TIMEOUT_MS,
               background->wake);
    s->due = NEVER;
}

static bool claim(struct alert_sender *s, struct database *db) {
    int64_t now_us = clock_unix_us();
    bool claimed = alert_message_claim(db, span_of(s->webhook->name), now_us,
                                       now_us + CLAIM_MS * INT64_C(1000), &s->message);
    if (claimed && s->message.id != s->finished_id)
        return true;
    if (claimed)
        alert_message_remove(db, &s->message);
    int64_t wait = s->message.due_us == NONE || db->failed
                       ? LOOK_EVERY_NS
                       : (s->message.due_us - now_us) * NS_PER_US;
    s->due = clock_now() + MIN(MAX(wait, 0), LOOK_EVERY_NS);
    forget(s);
    return false;
}

/* These say that something is wrong with the message, which would hold up those behind it for ever.
 * Any other failure may pass, or be mended by a reload. */
static bool is_hopeless(int status) {
    return status == 400 || status == 410 || status == 413 || status == 422;
}

static enum sender_news finish(struct alert_sender *s, struct database *db) {
    static _Atomic int64_t logged_at;
    const struct post *post = &s->post;
    bool delivered = post_succeeded(post);
    bool gives_up = is_hopeless(post->status) && s->message.tries >= HOPELESS_TRIES;
    if (gives_up || (!delivered && log_is_due(&logged_at)))
        log_line(LOG_WARNING, "webhook \"%s\": an alert's message %s: %s", s->webhook->name,
                 gives_up ? "was lost" : "will be sent again", post->failure.message);
    s->due = 0;
    if (delivered || gives_up) {
        s->finished_id = s->message.id;
        alert_message_remove(db, &s->message);
    } else {
        int64_t wait_ms =
            MIN((int64_t)FIRST_WAIT_MS << MIN(s->message.tries - 1, 10), LONGEST_WAIT_MS);
        wait_ms = MAX(wait_ms, MIN(post->retry_after_ms, RETRY_AFTER_MAX_MS));
        alert_message_put_off(db, &s->message, clock_unix_us() + wait_ms * 1000);
    }
    forget(s);
    return delivered ? SENDER_DELIVERED : gives_up ? SENDER_GAVE_UP : SENDER_FAILED;
}

enum sender_news alert_sender_advance(struct alert_sender *s, struct database *db,
                                      struct background_loop *background) {
    if (!s->post.is_open) {
        if (clock_now() < s->due || !claim(s, db))
            return SENDER_NO_NEWS;
        start(s, background);
    }
    s->due = NEVER;
    return post_advance(&s->post) ? finish(s, db) : SENDER_NO_NEWS;
}

void alert_sender_free(struct alert_sender *s, struct database *db) {
    if (s->post.is_open)
        alert_message_put_off(db, &s->message, 0);
    forget(s);
}
