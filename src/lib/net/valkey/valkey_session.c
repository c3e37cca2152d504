#include "lib/net/valkey/valkey_session.h"

#include <inttypes.h>
#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/net/http/dial.h"

enum {
    PING_MS = 1000, /* so that a frozen server is found out before a call needs it */
    FIRST_BACKOFF_MS = 50,
    LONGEST_BACKOFF_MS = 1000,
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

static bool is_owed(const struct valkey_session *session) {
    return session->sent != session->answered || session->greetings_owed;
}

static bool enqueue(struct valkey_session *session, struct valkey_request *request,
                    const struct span *head, size_t head_count, const struct span *words,
                    size_t count) {
    if (session->sent - session->answered == SESSION_PIPELINE_MAX ||
        !add_command(&session->out, head, head_count, words, count))
        return false;
    if (!is_owed(session))
        session->quiet_since = 0;
    struct valkey_request **slot = &session->ring[session->sent++ % SESSION_PIPELINE_MAX];
    if ((*slot = request)) {
        request->slot = slot;
        request->waits = true;
    }
    loop_post(session->loop,
              &session->task); /* all that this turn of the loop sends is one write */
    return true;
}

bool valkey_session_send(struct valkey_session *session, struct valkey_request *request,
                         const struct span *head, size_t head_count, const struct span *words,
                         size_t count) {
    if (request)
        valkey_request_end(request);
    return session->is_up && enqueue(session, request, head, head_count, words, count);
}

/* Takes the reply, which may be NULL. */
static void answer_oldest(struct valkey_session *session, redisReply *reply) {
    struct valkey_request *request = session->ring[session->answered++ % SESSION_PIPELINE_MAX];
    if (!request) {
        freeReplyObject(reply);
        return;
    }
    *request = (struct valkey_request){.wake = request->wake, .reply = reply};
    loop_post(session->loop, request->wake);
}

/* With a reset, so that a frozen server is less likely to run stale commands when it thaws. */
static void hang_up(struct valkey_session *session) {
    dial_free(session->dial);
    if (session->connection && session->connection->socket && is_owed(session)) {
        socket_reset(session->connection->socket);
        session->connection->socket = NULL;
    }
    pool_discard(session->connection);
    if (session->reader)
        redisReaderFree(session->reader);
    session->dial = NULL;
    session->connection = NULL;
    session->reader = NULL;
    buf_free(&session->out);
    session->written = session->unparsed = session->greetings_owed = 0;
    while (session->sent != session->answered)
        answer_oldest(session, NULL);
    session->state = SESSION_BACKING_OFF;
    session->is_up = false;
    session->generation++;
}

static bool fail(struct valkey_session *session, const char *why) {
    const struct origin *origin = session->server->origin;
    return FAIL(&session->problem, "%s:%d: %s", origin->host, origin->url.port, why);
}

/* It goes ahead of all else. The last command shows that the server has loaded its data. */
static bool greet(struct valkey_session *session) {
    const struct valkey_server *server = session->server;
    const struct span credentials[] = {server->user, server->password};
    size_t given = server->user.len ? 2 : server->password.len > 0;
    session->greetings_owed = (size_t)(given > 0) + (server->database > 0) + 1;
    return (!given ||
            add_command(&session->out, &SPAN("AUTH"), 1, credentials + 2 - given, given)) &&
           (!server->database ||
            add_command(&session->out, &SPAN("SELECT"), 1,
                        (struct span[]){VALKEY_NUMBER(server->database)}, 1)) &&
           add_command(&session->out, &SPAN("PING"), 1, NULL, 0);
}

static bool start_dialling(struct valkey_session *session) {
    const struct valkey_server *server = session->server;
    session->state = SESSION_DIALLING;
    return ((session->connection = pool_take(session->pool, server->origin, &session->task)) &&
            (session->dial = dial_new(session->connection, server->origin,
                                      MAX(server->timeout_ms, LEAST_CONNECT_MS), &session->task)) &&
            (session->reader = redisReaderCreate()) &&
            (session->greetings_owed || greet(session))) ||
           fail(session, "out of memory");
}

/* Only an error's code is repeated, as its text can quote the password. */
static bool take_greeting(struct valkey_session *session, const redisReply *reply) {
    if (reply->type == REDIS_REPLY_ERROR) {
        struct span text = {reply->str, reply->len};
        struct span code = span_head(span_cut(&text, ' '), 16);
        struct error why;
        error_format(&why, "it answered %.*s%s", SPAN_ARG(code),
                     span_is(code, "LOADING")
                         ? ""
                         : "; check the user, password and database in cluster.redis");
        return fail(session, why.message);
    }
    if (--session->greetings_owed)
        return true;
    bool was_up = session->is_up;
    session->state = SESSION_READY;
    session->is_up = true;
    session->backoff_ms = 0;
    if (!was_up && session->on_ready)
        session->on_ready(session);
    return true;
}

static bool take_error(struct valkey_session *session, struct span text) {
    static _Atomic int64_t logged_at;
    answer_oldest(session, NULL);
    session->generation += span_starts(text, "NOSCRIPT");
    /* After a failover, the name may lead to the new primary. */
    if (span_starts(text, "READONLY") || span_starts(text, "MASTERDOWN"))
        return fail(session, "it is a replica");
    struct span cause = span_head(span_cut(&text, ','), 200); /* what follows quotes the command */
    if (log_is_due(&logged_at))
        log_line(LOG_WARNING, "Valkey refused a command: %.*s", SPAN_ARG(cause));
    return true;
}

static bool take_reply(struct valkey_session *session, redisReply *reply) {
    bool is_fine = true;
    if (session->greetings_owed) {
        is_fine = take_greeting(session, reply);
    } else if (session->on_message && span_is(valkey_text(valkey_item(reply, 0)), "message")) {
        session->on_message(session, valkey_text(valkey_item(reply, 1)),
                            valkey_text(valkey_item(reply, 2)));
    } else if (!is_owed(session)) {
        is_fine = fail(session, "it answered what was not asked");
    } else if (reply->type == REDIS_REPLY_ERROR) {
        is_fine = take_error(session, (struct span){reply->str, reply->len});
    } else {
        answer_oldest(session, reply);
        return true;
    }
    freeReplyObject(reply);
    return is_fine;
}

static bool read_replies(struct valkey_session *session, int64_t now) {
    struct socket *socket = session->connection->socket;
    ssize_t count = socket_read(socket, session->loop->input, LOOP_INPUT_BYTES);
    if (count == IO_WAIT)
        return true;
    if (count <= 0)
        return fail(session, count ? socket->failure : "it hung up");
    if (socket->readable)
        loop_post(session->loop, &session->task);
    session->quiet_since = now;
    if ((session->unparsed += (size_t)count) > REPLY_LIMIT)
        return fail(session, "its reply is too large");
    redisReaderFeed(session->reader, session->loop->input,
                    (size_t)count); /* a failure shows below */
    for (void *reply; redisReaderGetReply(session->reader, &reply) == REDIS_OK;
         session->unparsed = 0) {
        if (!reply)
            return true;
        if (!take_reply(session, reply))
            return false;
    }
    return fail(session, "its reply is not in Valkey's protocol");
}

static bool write_commands(struct valkey_session *session) {
    struct socket *socket = session->connection->socket;
    struct span rest = span_after(buf_span(&session->out), session->written);
    ssize_t taken = socket_write(socket, &rest, 1);
    if (taken < 0)
        return fail(session, socket->failure);
    if (taken && session->written) /* it has made room in a long write, so it is not frozen */
        session->quiet_since = clock_now();
    session->written += (size_t)taken;
    if (session->written > session->out.len / 2) {
        buf_drop(&session->out, session->written);
        session->written = 0;
    }
    if (!session->out.len)
        buf_clear(&session->out);
    return true;
}

/* The session's task is waiting, and meets any failure again. */
void valkey_session_flush(struct valkey_session *session) {
    if (session->state == SESSION_READY)
        write_commands(session);
}

static int64_t due_of(const struct valkey_session *session) {
    if (!session->quiet_since)
        return NEVER;
    return clock_after_ms(session->quiet_since,
                          is_owed(session) ? session->server->timeout_ms : PING_MS);
}

static bool converse(struct valkey_session *session) {
    int64_t now = clock_now();
    /* If this process was the slow one, the reply is waiting. */
    session->connection->socket->readable |= now >= due_of(session);
    if (!read_replies(session, now))
        return false;
    if (now >= due_of(session) && is_owed(session)) {
        struct error why;
        error_format(&why, "no answer within %" PRId64 " ms", session->server->timeout_ms);
        return fail(session, why.message);
    }
    if (now >= due_of(session) && !enqueue(session, NULL, &SPAN("PING"), 1, NULL, 0))
        return fail(session, "out of memory");
    if (!write_commands(session))
        return false;
    if (!session->quiet_since)
        session->quiet_since = clock_now();
    timer_wake_by(session->loop, &session->timer, due_of(session));
    return true;
}

static bool advance(struct valkey_session *session) {
    if (session->state == SESSION_BACKING_OFF && clock_now() < session->retry_at)
        return true;
    if (session->state == SESSION_BACKING_OFF && !start_dialling(session))
        return false;
    if (session->state == SESSION_DIALLING) {
        int result = dial_advance(session->dial, &session->problem);
        if (result != 1)
            return result == IO_WAIT;
        dial_free(session->dial);
        session->dial = NULL;
        session->state = SESSION_HANDSHAKE;
        session->quiet_since = 0;
    }
    return converse(session);
}

static void drive(struct task *task) {
    struct valkey_session *session = CONTAINER_OF(task, struct valkey_session, task);
    if (!advance(session)) {
        hang_up(session);
        session->retry_at = clock_after_ms(clock_now(), session->backoff_ms);
        session->backoff_ms =
            MIN(MAX(2 * session->backoff_ms, FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS);
    }
    if (session->state == SESSION_BACKING_OFF)
        timer_wake_by(session->loop, &session->timer, session->retry_at);
    if (session->drained && session->sent == session->answered) {
        loop_post(session->loop, session->drained);
        session->drained = NULL;
    }
}

void valkey_session_open(struct valkey_session *session) {
    session->task.run = drive;
    session->timer.wake = &session->task;
    session->out = buf_with_limit(BACKLOG_LIMIT);
    session->generation = 1;
    if (!(session->is_up = greet(session)))
        hang_up(session);
    loop_post(session->loop, &session->task);
}

void valkey_session_close(struct valkey_session *session) {
    hang_up(session);
    task_cancel(&session->task);
    timer_stop(session->loop, &session->timer);
}
