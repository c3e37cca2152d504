#include "lib/net/http/post.h"

#include "lib/net/http/retry_after.h"

#define HEAD_LIMIT (64 * KIB)
#define REPLY_LIMIT (4 * KIB)

static void hang_up(struct post *post) {
    fetch_close(&post->fetch);
    if (post->is_open)
        timer_stop(post->loop, &post->timer);
    post->is_open = false;
}

void post_reset(struct post *post) {
    hang_up(post);
    buf_free(&post->head);
    buf_free(&post->reply);
    *post = (struct post){.head = buf_with_limit(HEAD_LIMIT),
                          .reply = buf_with_limit(REPLY_LIMIT),
                          .retry_after_ms = NONE};
}

void post_start(struct post *post, struct loop *loop, struct pool *pool,
                const struct origin *origin, struct span body, int64_t timeout_ms,
                struct task *wake) {
    post->is_open = true;
    post->loop = loop;
    post->timer.wake = wake;
    post->due = clock_after_ms(clock_now(), timeout_ms);
    post->parts[0] = buf_span(&post->head);
    post->parts[1] = body;
    struct fetch_request request = {.origin = origin,
                                    .parts = post->parts,
                                    .part_count = COUNT(post->parts),
                                    .connect_timeout_ms = timeout_ms};
    fetch_init(&post->fetch, pool, &request, wake);
}

/* True while more is to come. */
static bool read_on(struct post *post) {
    for (;;) {
        enum fetch_event event = fetch_next(&post->fetch, &post->failure);
        if (event == FETCH_HEAD) {
            const struct http_head *head = fetch_head(&post->fetch);
            post->status = head->status;
            post->retry_after_ms = retry_after_ms(head, clock_system_us() / 1000000);
        } else if (event == FETCH_DATA) {
            buf_add(&post->reply, post->fetch.data);
        }
        if (post->reply.failed || (event != FETCH_HEAD && event != FETCH_DATA))
            return event == FETCH_WAIT;
    }
}

bool post_advance(struct post *post) {
    if (post->head.failed) {
        error_format(&post->failure, "out of memory");
    } else if (read_on(post)) {
        if (clock_now() < post->due) {
            timer_wake_by(post->loop, &post->timer, post->due);
            return false;
        }
        error_format(&post->failure, "it did not answer in time");
    }
    if (post->status)
        error_format(&post->failure, "it answered %d", post->status);
    hang_up(post);
    return true;
}
