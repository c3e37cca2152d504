/* post.h: one request whose answer is a status and at most a few words, under a deadline.
 * Loop thread only. It lives in its owner, owns its head, and borrows the origin and the body. */
#pragma once
#include "lib/net/http/fetch.h"

struct post {
    bool is_open;
    struct buf head;        /* the owner writes it before the start */
    int status;             /* 0 if there was no answer */
    int64_t retry_after_ms; /* or NONE */
    struct buf reply;       /* as much of the answer's body as fits */
    struct error failure;   /* unless the status is 2xx */

    struct fetch fetch;
    struct span parts[2];
    struct timer timer;
    struct loop *loop;
    int64_t due;
};

/* Ends what it was doing, and readies `head`. Accepts a zeroed post. */
void post_reset(struct post *post);
void post_start(struct post *post, struct loop *loop, struct pool *pool,
                const struct origin *origin, struct span body, int64_t timeout_ms,
                struct task *wake);
/* Call it after the start and whenever woken, until it is true: then the results stand. */
bool post_advance(struct post *post);

static inline bool post_succeeded(const struct post *post) {
    return post->status >= 200 && post->status < 300;
}
