#include "lib/net/valkey/valkey_line.h"

#include <inttypes.h>
#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/net/http/dial.h"

enum {
    PING_MS = 1000, /* so that a frozen server is found out before a call needs it */
    FIRST_REST_MS = 50,
    LONGEST_REST_MS = 1000,
    LEAST_CONNECT_MS = 1000,
};
#define BACKLOG_LIMIT (64 * MIB)
#define REPLY_LIMIT (128 * MIB)

static bool add_command(struct buf *out, const struct span *head, size_t head_count,
                        const struct span *words, size_t count) {
    size_t total = head_count + count;
    const char **texts = malloc(total * sizeof *texts);
    size_t *lengths = malloc(total * sizeof *lengths);
    char *command = NULL;
    for (size_t i = 0; texts && lengths && i < total; i++) {
        struct span word = i < head_count ? head[i] : words[i - head_count];
        texts[i] = word.at ? word.at : "";
        lengths[i] = word.len;
    }
    long long len =
        texts && lengths ? redisFormatCommandArgv(&command, (int)total, texts, lengths) : -1;
    if (len > 0)
        buf_add(out, (struct span){command, (size_t)len});
    bool added = len > 0 && !out->failed;
    out->failed = false; /* nothing of it was added, and a smaller one may fit */
    redisFreeCommand(command);
    free(texts);
    free(lengths);
    return added;
}

static bool is_owed(const struct valkey_line *line) {
    return line->sent != line->answered || line->greetings_owed;
}

static bool enqueue(struct valkey_line *line, struct valkey_request *request,
                    const struct span *head, size_t head_count, const struct span *words,
                    size_t count) {
    if (line->sent - line->answered == LINE_PIPELINE_MAX ||
        !add_command(&line->out, head, head_count, words, count))
        return false;
    if (!is_owed(line))
        line->quiet_since = 0;
    struct valkey_request **slot = &line->ring[line->sent++ % LINE_PIPELINE_MAX];
    if ((*slot = request)) {
        request->slot = slot;
        request->waits = true;
    }
    loop_post(line->loop, &line->task); /* all that this turn of the loop sends is one write */
    return true;
}

bool line_send(struct valkey_line *line, struct valkey_request *request, const struct span *head,
               size_t head_count, const struct span *words, size_t count) {
    if (request)
        valkey_request_end(request);
    return line->is_up && enqueue(line, request, head, head_count, words, count);
}

/* Takes the reply, which may be NULL. */
static void answer_oldest(struct valkey_line *line, redisReply *reply) {
    struct valkey_request *request = line->ring[line->answered++ % LINE_PIPELINE_MAX];
    if (!request) {
        freeReplyObject(reply);
        return;
    }
    *request = (struct valkey_request){.wake = request->wake, .reply = reply};
    loop_post(line->loop, request->wake);
}

/* With a reset, so that a frozen server is less likely to run stale commands when it thaws. */
static void hang_up(struct valkey_line *line) {
    dial_free(line->dial);
    if (line->connection && line->connection->socket && is_owed(line)) {
        socket_reset(line->connection->socket);
        line->connection->socket = NULL;
    }
    pool_discard(line->connection);
    if (line->reader)
        redisReaderFree(line->reader);
    line->dial = NULL;
    line->connection = NULL;
    line->reader = NULL;
    buf_free(&line->out);
    line->written = line->unparsed = line->greetings_owed = 0;
    while (line->sent != line->answered)
        answer_oldest(line, NULL);
    line->state = LINE_RESTING;
    line->is_up = false;
    line->era++;
}

static bool fail(struct valkey_line *line, const char *why) {
    const struct origin *origin = line->server->origin;
    return FAIL(&line->problem, "%s:%d: %s", origin->host, origin->url.port, why);
}

/* It goes ahead of all else. The last command shows that the server has loaded its data. */
static bool greet(struct valkey_line *line) {
    const struct valkey_server *server = line->server;
    const struct span credentials[] = {server->user, server->password};
    size_t given = server->user.len ? 2 : server->password.len > 0;
    line->greetings_owed = (size_t)(given > 0) + (server->database > 0) + 1;
    return (!given || add_command(&line->out, &SPAN("AUTH"), 1, credentials + 2 - given, given)) &&
           (!server->database ||
            add_command(&line->out, &SPAN("SELECT"), 1,
                        (struct span[]){VALKEY_NUMBER(server->database)}, 1)) &&
           add_command(&line->out, &SPAN("PING"), 1, NULL, 0);
}

static bool start_dialling(struct valkey_line *line) {
    const struct valkey_server *server = line->server;
    line->state = LINE_DIALLING;
    return ((line->connection = pool_take(line->pool, server->origin, &line->task)) &&
            (line->dial = dial_new(line->connection, server->origin,
                                   MAX(server->timeout_ms, LEAST_CONNECT_MS), &line->task)) &&
            (line->reader = redisReaderCreate()) && (line->greetings_owed || greet(line))) ||
           fail(line, "out of memory");
}

/* Only an error's code is repeated, as its text can quote the password. */
static bool take_greeting(struct valkey_line *line, const redisReply *reply) {
    if (reply->type == REDIS_REPLY_ERROR) {
        struct span text = {reply->str, reply->len};
        struct span code = span_head(span_cut(&text, ' '), 16);
        struct error why;
        error_format(&why, "it answered %.*s%s", SPAN_ARG(code),
                     span_is(code, "LOADING")
                         ? ""
                         : "; check the user, password and database in cluster.redis");
        return fail(line, why.message);
    }
    if (--line->greetings_owed)
        return true;
    bool was_up = line->is_up;
    line->state = LINE_READY;
    line->is_up = true;
    line->rest_ms = 0;
    if (!was_up && line->on_ready)
        line->on_ready(line);
    return true;
}

static bool take_error(struct valkey_line *line, struct span text) {
    static _Atomic int64_t logged_at;
    answer_oldest(line, NULL);
    line->era += span_starts(text, "NOSCRIPT");
    /* After a failover, the name may lead to the new primary. */
    if (span_starts(text, "READONLY") || span_starts(text, "MASTERDOWN"))
        return fail(line, "it is a replica");
    struct span cause = span_head(span_cut(&text, ','), 200); /* what follows quotes the command */
    if (log_is_due(&logged_at))
        log_line(LOG_WARNING, "Valkey refused a command: %.*s", SPAN_ARG(cause));
    return true;
}

static bool take_reply(struct valkey_line *line, redisReply *reply) {
    bool is_fine = true;
    if (line->greetings_owed) {
        is_fine = take_greeting(line, reply);
    } else if (line->on_message && span_is(valkey_text(valkey_item(reply, 0)), "message")) {
        line->on_message(line, valkey_text(valkey_item(reply, 1)),
                         valkey_text(valkey_item(reply, 2)));
    } else if (!is_owed(line)) {
        is_fine = fail(line, "it answered what was not asked");
    } else if (reply->type == REDIS_REPLY_ERROR) {
        is_fine = take_error(line, (struct span){reply->str, reply->len});
    } else {
        answer_oldest(line, reply);
        return true;
    }
    freeReplyObject(reply);
    return is_fine;
}

static bool read_replies(struct valkey_line *line, int64_t now) {
    struct socket *socket = line->connection->socket;
    ssize_t count = socket_read(socket, line->loop->input, LOOP_INPUT_BYTES);
    if (count == IO_WAIT)
        return true;
    if (count <= 0)
        return fail(line, count ? socket->failure : "it hung up");
    if (socket->readable)
        loop_post(line->loop, &line->task);
    line->quiet_since = now;
    if ((line->unparsed += (size_t)count) > REPLY_LIMIT)
        return fail(line, "its reply is too large");
    redisReaderFeed(line->reader, line->loop->input, (size_t)count); /* a failure shows below */
    for (void *reply; redisReaderGetReply(line->reader, &reply) == REDIS_OK; line->unparsed = 0) {
        if (!reply)
            return true;
        if (!take_reply(line, reply))
            return false;
    }
    return fail(line, "its reply is not in Valkey's protocol");
}

static bool write_commands(struct valkey_line *line) {
    struct socket *socket = line->connection->socket;
    struct span rest = span_after(buf_span(&line->out), line->written);
    ssize_t taken = socket_write(socket, &rest, 1);
    if (taken < 0)
        return fail(line, socket->failure);
    if (taken && line->written) /* it has made room in a long write, so it is not frozen */
        line->quiet_since = clock_now();
    line->written += (size_t)taken;
    if (line->written > line->out.len / 2) {
        buf_drop(&line->out, line->written);
        line->written = 0;
    }
    if (!line->out.len)
        buf_clear(&line->out);
    return true;
}

/* The line's task is waiting, and meets any failure again. */
void line_flush(struct valkey_line *line) {
    if (line->state == LINE_READY)
        write_commands(line);
}

static int64_t due_of(const struct valkey_line *line) {
    if (!line->quiet_since)
        return NEVER;
    return clock_after_ms(line->quiet_since, is_owed(line) ? line->server->timeout_ms : PING_MS);
}

static bool converse(struct valkey_line *line) {
    int64_t now = clock_now();
    /* If this process was the slow one, the reply is waiting. */
    line->connection->socket->readable |= now >= due_of(line);
    if (!read_replies(line, now))
        return false;
    if (now >= due_of(line) && is_owed(line)) {
        struct error why;
        error_format(&why, "no answer within %" PRId64 " ms", line->server->timeout_ms);
        return fail(line, why.message);
    }
    if (now >= due_of(line) && !enqueue(line, NULL, &SPAN("PING"), 1, NULL, 0))
        return fail(line, "out of memory");
    if (!write_commands(line))
        return false;
    if (!line->quiet_since)
        line->quiet_since = clock_now();
    timer_wake_by(line->loop, &line->timer, due_of(line));
    return true;
}

static bool advance(struct valkey_line *line) {
    if (line->state == LINE_RESTING && clock_now() < line->retry_at)
        return true;
    if (line->state == LINE_RESTING && !start_dialling(line))
        return false;
    if (line->state == LINE_DIALLING) {
        int result = dial_advance(line->dial, &line->problem);
        if (result != 1)
            return result == IO_WAIT;
        dial_free(line->dial);
        line->dial = NULL;
        line->state = LINE_SIGNING_IN;
        line->quiet_since = 0;
    }
    return converse(line);
}

static void drive(struct task *task) {
    struct valkey_line *line = CONTAINER_OF(task, struct valkey_line, task);
    if (!advance(line)) {
        hang_up(line);
        line->retry_at = clock_after_ms(clock_now(), line->rest_ms);
        line->rest_ms = MIN(MAX(2 * line->rest_ms, FIRST_REST_MS), LONGEST_REST_MS);
    }
    if (line->state == LINE_RESTING)
        timer_wake_by(line->loop, &line->timer, line->retry_at);
    if (line->drained && line->sent == line->answered) {
        loop_post(line->loop, line->drained);
        line->drained = NULL;
    }
}

void line_open(struct valkey_line *line) {
    line->task.run = drive;
    line->timer.wake = &line->task;
    line->out = buf_with_limit(BACKLOG_LIMIT);
    line->era = 1;
    if (!(line->is_up = greet(line)))
        hang_up(line);
    loop_post(line->loop, &line->task);
}

void line_close(struct valkey_line *line) {
    hang_up(line);
    task_cancel(&line->task);
    timer_stop(line->loop, &line->timer);
}
