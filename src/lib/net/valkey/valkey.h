/* valkey.h: one loop's client of Valkey or Redis. Loop thread only.
 * Owns its connections, and borrows the pool and the server. Commands are pipelined, and run in the
 * order sent. While the server is down or frozen, sending fails at once, and the client reconnects
 * by itself. A command that failed after it was sent may still have run, or may yet: make it safe
 * to repeat. Start every key with VALKEY_PREFIX, and give it an expiry. */
#pragma once
#include <hiredis/hiredis.h>

#include "lib/base/buf.h"
#include "lib/base/map.h"
#include "lib/net/http/pool.h"
#include "lib/net/valkey/valkey_server.h"

/* The number is the version of all that is stored. */
#define VALKEY_PREFIX "pacer:1:"

struct valkey;

/* Lives in its owner, who ends it before going away. Zeroed, with `wake` set, it is ready. */
struct valkey_request {
    struct task *wake; /* posted once `waits` is false */
    bool waits;
    redisReply *reply; /* then: NULL if the connection failed, or the server gave an error */
    struct valkey_request **slot;
};

/* It starts to connect once the loop runs. NULL without memory. */
struct valkey *valkey_new(struct loop *loop, struct pool *pool, const struct valkey_server *server);
/* Every subscription must have ended. Accepts NULL. */
void valkey_free(struct valkey *v);

/* Whether commands are taken. They are during the first attempt to connect, and wait for it. */
bool valkey_is_up(const struct valkey *v);
/* Why not. It never holds the password. */
const char *valkey_problem(const struct valkey *v);
/* Posts `wake` once no command is waiting for its reply. For one caller, at shutdown. */
void valkey_drain(struct valkey *v, struct task *wake);

/* Copies the words. False, and no wake-up, if the server is down or the pipeline is full.
 * `request` may be NULL where the reply is of no use; one that is in use is ended first. */
bool valkey_send(struct valkey *v, struct valkey_request *request, const struct span *words,
                 size_t count);
/* The same for a Lua script, which must be a constant: it is known by its address, and sent once
 * for each connection. The first `key_count` words are its KEYS, and the rest its ARGV. */
bool valkey_run(struct valkey *v, struct valkey_request *request, const char *script,
                size_t key_count, const struct span *words, size_t count);
/* Writes what has been sent now, and not at the end of this turn: ahead of a response, say. */
void valkey_flush(struct valkey *v);
/* Frees the reply, or stops waiting for it. The request may be used again. */
void valkey_request_end(struct valkey_request *request);

/* These accept NULL, and give absent, `otherwise` or NULL for a reply of another type. */
struct span valkey_text(const redisReply *reply);
int64_t valkey_number(const redisReply *reply, int64_t otherwise); /* an integer, or its text */
const redisReply *valkey_item(const redisReply *reply, size_t index);

/* A number as a word, which lasts as long as the enclosing block. */
#define VALKEY_NUMBER(value) valkey_spell((char[24]){0}, (value))
struct span valkey_spell(char room[24], int64_t value);

/* The full name of a channel, as a server's databases all share its channels. */
struct valkey_channel {
    char text[128];
};
struct valkey_channel valkey_channel(const struct valkey *v, struct span name);

/* Lives in its owner. Zeroed, but for the first two members. */
struct valkey_subscription {
    struct valkey_channel channel;
    /* Borrows the message. It is absent each time that the subscription takes hold, at first and
     * after an outage: what was published before that is missed. This must not subscribe or
     * unsubscribe: post a task for that. */
    void (*hear)(struct valkey_subscription *subscription, struct span message);

    struct map_node node;
    struct task confirmed;
    struct valkey_request request;
    bool holds;
};

/* It lasts through outages and refusals, and may begin in one. False without memory. */
MUST_USE bool valkey_subscribe(struct valkey *v, struct valkey_subscription *subscription);
/* Does nothing to one that has not begun. */
void valkey_unsubscribe(struct valkey *v, struct valkey_subscription *subscription);
