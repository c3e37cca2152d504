#include "lib/net/http/background_loop.h"

#include <stdatomic.h>

static void take_mail(struct task *task) {
    struct background_loop *s = CONTAINER_OF(task, struct background_loop, mail);
    s->is_mailed = false;
    if (!s->is_finished)
        loop_post(s->loop, s->wake);
}

static void *run(void *loop) {
    loop_run(loop);
    return NULL;
}

bool background_loop_start(struct background_loop *s, const char *name, struct task *wake,
                           struct error *error) {
    s->wake = wake;
    s->mail.run = take_mail;
    if (!(s->loop = loop_new(error)))
        return false;
    if (!(s->pool = pool_new(s->loop)))
        return FAIL(error, "out of memory");
    if (!thread_start(&s->thread, name, run, s->loop, error))
        return false;
    background_loop_call(s);
    return true;
}

void background_loop_call(struct background_loop *s) {
    if (s->thread.is_running && !atomic_exchange(&s->is_mailed, true))
        loop_send(s->loop, &s->mail);
}

void background_loop_ask_to_stop(struct background_loop *s) {
    if (s->stop_asked_at)
        return;
    s->stop_asked_at = clock_now();
    background_loop_call(s);
}

/* The owner may have seen `stop_asked_at` before the mail that tells of it. */
void background_loop_finish(struct background_loop *s) {
    s->is_finished = true;
    task_cancel(s->wake);
    loop_stop(s->loop);
}

void background_loop_free(struct background_loop *s) {
    background_loop_ask_to_stop(s);
    if (s->thread.is_running) {
        thread_stop(&s->thread);
        loop_recall(s->loop, &s->mail);
    }
    pool_free(s->pool);
    loop_free(s->loop);
    *s = (struct background_loop){0};
}
