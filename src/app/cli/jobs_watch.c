#include <stdio.h>
#include <unistd.h>

#include "app/cli/jobs.h"

enum { LOG_EVERY_MS = 5000, ABSENCE_MS = 120000, RECONNECT_US = 500000 };

struct watch {
    struct buf *job;
    struct jdoc doc;
    bool on_terminal, is_done;
    uint64_t shown_state;
    int64_t shown_at, heard_at;
};

/* A log gets a line now and then, and a terminal one line that changes. */
static void show(struct watch *watch, const struct jnode *job) {
    uint64_t state = span_hash(jnode_raw(jnode_get(job, "state")));
    if (!watch->on_terminal && state == watch->shown_state &&
        clock_now() < clock_after_ms(watch->shown_at, LOG_EVERY_MS))
        return;
    watch->shown_state = state;
    watch->shown_at = clock_now();
    struct buf line = buf_with_limit(4 * KIB);
    jobs_add_progress(&line, job);
    fprintf(stderr, watch->on_terminal ? "\r%s\033[K" : "%s\n", buf_text(&line));
    buf_free(&line);
}

static bool consume(void *context, struct buf *body) {
    struct watch *watch = context;
    watch->heard_at = clock_now();
    for (const char *end; body->len && (end = memchr(body->data, '\n', body->len));) {
        struct span line = span_between(body->data, end), data = span_after(line, strlen("data: "));
        const struct jnode *job = span_starts(line, "data: ") ? jdoc_scan(&watch->doc, data) : NULL;
        if (job)
            show(watch, job);
        if ((watch->is_done = jnode_is(jnode_get(job, "type"), "done"))) {
            buf_add(watch->job, data);
            return false;
        }
        buf_drop(body, line.len + 1);
    }
    return true;
}

static bool may_come_back(const struct watch *watch, const struct client *client) {
    return watch->heard_at && (client->status < 300 || client->status >= 500) &&
           clock_now() < clock_after_ms(watch->heard_at, ABSENCE_MS);
}

bool jobs_watch(struct client *client, struct span events_path, struct buf *job) {
    struct watch watch = {job, {.max_depth = 16}, .on_terminal = isatty(STDERR_FILENO)};
    struct client_request request = {"GET", events_path, .consume = consume, .context = &watch};
    for (;;) {
        if (client_ask(client, &request))
            error_format(&client->why, "the events ended before the job did");
        if (watch.is_done || !may_come_back(&watch, client))
            break;
        usleep(RECONNECT_US);
    }
    if (watch.on_terminal && watch.shown_at)
        fputc('\n', stderr);
    jdoc_free(&watch.doc);
    return watch.is_done;
}
