/* valkey_session.h: one connection to Valkey, kept up: the handshake, the pipeline, timeouts,
 * retries. Private to valkey/. Loop thread only. Lives in its owner, and borrows the waiting
 * requests. */
#pragma once
#include "lib/net/valkey/valkey.h"

enum { SESSION_PIPELINE_MAX = 16384 };

enum session_state { SESSION_BACKING_OFF, SESSION_DIALLING, SESSION_HANDSHAKE, SESSION_READY };

struct valkey_session {
    /* The owner fills in these; the last two may be NULL. */
    struct loop *loop;
    struct pool *pool;
    const struct valkey_server *server;
    void (*on_ready)(struct valkey_session *session); /* after an outage */
    void (*on_message)(struct valkey_session *session, struct span channel, struct span message);

    enum session_state state;
    bool is_up;
    uint64_t generation; /* changes whenever the server may have lost its scripts */
    struct error problem;
    struct task task, *drained;
    struct timer timer;
    struct connection *connection;
    struct dial *dial;
    redisReader *reader;
    struct buf out;
    size_t written, unparsed;
    int64_t quiet_since; /* 0 until what starts a wait has been written */
    int64_t retry_at, backoff_ms;
    size_t greetings_owed;
    size_t sent, answered; /* counts, which index the ring */
    struct valkey_request *ring[SESSION_PIPELINE_MAX];
};

/* For zeroed memory. */
void valkey_session_open(struct valkey_session *session);
void valkey_session_close(struct valkey_session *session);
/* One command, of `head` and then `words`. As valkey_send. */
bool valkey_session_send(struct valkey_session *session, struct valkey_request *request,
                         const struct span *head, size_t head_count, const struct span *words,
                         size_t count);
void valkey_session_flush(struct valkey_session *session);
