/* socket.h: a non-blocking TCP connection, plain or TLS. Loop thread only.
 * Owns the descriptor and the TLS session, and buffers nothing. It posts `wake` when there is
 * something to read, when a short write can go on, and when the peer hangs up. */
#pragma once
#include <sys/types.h>

#include "lib/base/span.h"
#include "lib/net/io/loop.h"
#include "lib/net/io/tls.h"

struct socket {
    uv_poll_t poll;
    struct loop *loop;
    struct task *wake; /* the owner may change it */
    struct ssl_st *tls;
    const char *failure; /* constant text, once an operation has failed */
    int fd;
    int watched;  /* the events that libuv has been asked for */
    bool reading; /* the owner wants to be woken for input */
    bool readable, blocked, hung_up;
};

enum { IO_END = 0, IO_WAIT = -1, IO_FAILED = -2 };

/* Takes the descriptor, and closes it on failure. */
struct socket *socket_adopt(struct loop *loop, int fd, struct task *wake);
/* Starts to connect. NULL, with errno set, if that fails at once. */
struct socket *socket_connect(struct loop *loop, const struct sockaddr *address, struct task *wake);
/* 1 once connected, else IO_WAIT or IO_FAILED. */
int socket_connected(struct socket *s);

/* As the client of `host`, or as the server when that is NULL. */
MUST_USE bool socket_start_tls(struct socket *s, const struct tls *tls, const char *host);
/* 1 once done, else IO_WAIT or IO_FAILED. A server need not call it: reading does the same. */
int socket_handshake(struct socket *s);

/* A count, or one of IO_END, IO_WAIT, IO_FAILED. It reads once per wake-up, which is fair to other
 * connections and saves the read that would find nothing. */
ssize_t socket_read(struct socket *s, char *into, size_t room);
/* How much was taken, which may be 0, or IO_FAILED. What was not taken must be offered next. */
ssize_t socket_write(struct socket *s, const struct span *parts, size_t count);
/* While off, only a hang-up wakes the owner. */
void socket_set_reading(struct socket *s, bool reading);
void socket_end_writing(struct socket *s);
/* Closes with a reset, so that a body which ends at the close cannot pass as whole. */
void socket_reset(struct socket *s);
void socket_close(struct socket *s); /* accepts NULL */

/* Steps `*parts` and `*count` past `taken` bytes, changing the part that was split. */
void socket_skip_written(struct span **parts, size_t *count, size_t taken);
