/* valkey_line.h: one connection to Valkey, kept up: signing in, the pipeline, timeouts, retries.
 * Private to valkey/. Loop thread only. Lives in its owner, and borrows the waiting requests. */
#pragma once
#include "lib/net/valkey/valkey.h"

enum { LINE_PIPELINE_MAX = 16384 };

enum line_state { LINE_RESTING, LINE_DIALLING, LINE_SIGNING_IN, LINE_READY };

struct valkey_line {
    /* The owner fills in these; the last two may be NULL. */
    struct loop *loop;
    struct pool *pool;
    const struct valkey_server *server;
    void (*on_ready)(struct valkey_line *line); /* after an outage */
    void (*on_message)(struct valkey_line *line, struct span channel, struct span message);

    enum line_state state;
    bool is_up;
    uint64_t era; /* changes whenever the server may have lost its scripts */
    struct error problem;
    struct task task, *drained;
    struct timer timer;
    struct connection *connection;
    struct dial *dial;
    redisReader *reader;
    struct buf out;
    size_t written, unparsed;
    int64_t quiet_since; /* 0 until what starts a wait has been written */
    int64_t retry_at, rest_ms;
    size_t greetings_owed;
    size_t sent, answered; /* counts, which index the ring */
    struct valkey_request *ring[LINE_PIPELINE_MAX];
};

/* For zeroed memory. */
void line_open(struct valkey_line *line);
void line_close(struct valkey_line *line);
/* One command, of `head` and then `words`. As valkey_send. */
bool line_send(struct valkey_line *line, struct valkey_request *request, const struct span *head,
               size_t head_count, const struct span *words, size_t count);
void line_flush(struct valkey_line *line);
