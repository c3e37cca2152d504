#include "lib/net/io/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

enum { TLS_RECORD_BYTES = 16384, GATHER_BYTES = 4096, VECTOR_PARTS = 64 };

static void on_event(uv_poll_t *handle, int status, int events);

static void update_watch(struct socket *s) {
    int wanted = (s->blocked ? UV_WRITABLE : 0) | (s->reading ? UV_READABLE : 0);
    if (!s->reading && !s->hung_up)
        wanted |= UV_DISCONNECT;
    if (wanted != s->watched)
        uv_poll_start(&s->poll, s->watched = wanted, on_event);
}

static void on_event(uv_poll_t *handle, int status, int events) {
    struct socket *s = CONTAINER_OF(handle, struct socket, poll);
    if (status < 0) { /* libuv has stopped watching; the next read or write learns why */
        s->watched = 0;
        events = UV_READABLE | UV_WRITABLE | UV_DISCONNECT;
    }
    s->readable |= (events & UV_READABLE) || s->tls; /* a TLS read may have waited to write */
    s->blocked &= !(events & UV_WRITABLE);
    s->hung_up |= (events & UV_DISCONNECT) != 0;
    update_watch(s);
    loop_post_event(s->loop, s->wake);
}

static void wait_for_room(struct socket *s) {
    s->blocked = true;
    update_watch(s);
}

struct socket *socket_adopt(struct loop *loop, int fd, struct task *wake) {
    struct socket *s = malloc(sizeof *s);
    if (s)
        *s = (struct socket){.loop = loop, .wake = wake, .fd = fd, .reading = true};
    if (!s || uv_poll_init(&loop->uv, &s->poll, fd) != 0) {
        free(s);
        close(fd);
        errno = ENOMEM;
        return NULL;
    }
    update_watch(s);
    return s;
}

struct socket *socket_connect(struct loop *loop, const struct sockaddr *address,
                              struct task *wake) {
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return NULL;
    /* Probes keep a NAT from forgetting a call that is silent for minutes. */
    int on = 1, idle_s = 30;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_s, sizeof idle_s);
    socklen_t size =
        address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
    if (connect(fd, address, size) != 0 && errno != EINPROGRESS) {
        int problem = errno;
        close(fd);
        errno = problem;
        return NULL;
    }
    struct socket *s = socket_adopt(loop, fd, wake);
    if (s)
        wait_for_room(s);
    return s;
}

static int fail_with(struct socket *s, int problem) {
    s->failure = uv_strerror(-problem);
    return IO_FAILED;
}

int socket_connected(struct socket *s) {
    if (s->blocked)
        return IO_WAIT;
    int problem = 0;
    getsockopt(s->fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem});
    return problem ? fail_with(s, problem) : 1;
}

bool socket_start_tls(struct socket *s, const struct tls *tls, const char *host) {
    s->tls = tls_session_new(tls, s->fd, host);
    return s->tls != NULL;
}

static int tls_outcome(struct socket *s, int result) {
    int problem = errno, kind = SSL_get_error(s->tls, result);
    if (kind == SSL_ERROR_WANT_WRITE)
        wait_for_room(s);
    if (kind == SSL_ERROR_WANT_READ || kind == SSL_ERROR_WANT_WRITE) {
        s->readable &= kind == SSL_ERROR_WANT_WRITE;
        return IO_WAIT;
    }
    s->failure = tls_failure(s->tls);
    if (kind == SSL_ERROR_ZERO_RETURN)
        return IO_END;
    return kind == SSL_ERROR_SYSCALL && problem ? fail_with(s, problem) : IO_FAILED;
}

int socket_handshake(struct socket *s) {
    int result = SSL_do_handshake(s->tls);
    return result == 1 ? 1 : tls_outcome(s, result) == IO_WAIT ? IO_WAIT : IO_FAILED;
}

static ssize_t read_tls(struct socket *s, char *into, size_t room) {
    size_t total = 0;
    do {
        int count = SSL_read(s->tls, into + total, (int)MIN(room - total, (size_t)INT_MAX));
        if (count <= 0) {
            int outcome = tls_outcome(s, count); /* an end stays readable, to be met again */
            return total ? (ssize_t)total : outcome;
        }
        total += (size_t)count;
        s->readable = SSL_has_pending(s->tls); /* the kernel cannot tell of what OpenSSL holds */
    } while (s->readable && total < room);
    return (ssize_t)total;
}

ssize_t socket_read(struct socket *s, char *into, size_t room) {
    if (!s->readable && !s->hung_up)
        return IO_WAIT;
    if (s->tls)
        return read_tls(s, into, room);
    ssize_t count = recv(s->fd, into, room, 0);
    s->readable = false;
    if (count >= 0)
        return count;
    return errno == EAGAIN || errno == EINTR ? IO_WAIT : fail_with(s, errno);
}

/* Copies up to `room` bytes of the parts, starting `skip` bytes in. */
static size_t gather(const struct span *parts, size_t count, size_t skip, char *into, size_t room) {
    size_t len = 0;
    for (size_t i = 0; i < count && len < room; i++) {
        struct span piece = span_head(span_after(parts[i], skip), room - len);
        skip -= MIN(skip, parts[i].len);
        if (piece.len)
            memcpy(into + len, piece.at, piece.len);
        len += piece.len;
    }
    return len;
}

static ssize_t write_tls(struct socket *s, const struct span *parts, size_t count) {
    char record[TLS_RECORD_BYTES];
    size_t total = 0, len;
    while ((len = gather(parts, count, total, record, sizeof record)) > 0) {
        int taken = SSL_write(s->tls, record, (int)len);
        if (taken <= 0)
            return tls_outcome(s, taken) == IO_WAIT ? (ssize_t)total : IO_FAILED;
        total += (size_t)taken;
    }
    return (ssize_t)total;
}

static ssize_t write_plain(struct socket *s, const struct span *parts, size_t count, size_t total) {
    if (total <= GATHER_BYTES) { /* a small copy is cheaper than the kernel's walk of a vector */
        char gathered[GATHER_BYTES];
        return send(s->fd, gathered, gather(parts, count, 0, gathered, total), MSG_NOSIGNAL);
    }
    struct iovec vector[VECTOR_PARTS];
    struct msghdr message = {.msg_iov = vector, .msg_iovlen = MIN(count, COUNT(vector))};
    for (size_t i = 0; i < message.msg_iovlen; i++)
        vector[i] = (struct iovec){(void *)parts[i].at, parts[i].len};
    return sendmsg(s->fd, &message, MSG_NOSIGNAL);
}

ssize_t socket_write(struct socket *s, const struct span *parts, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].len;
    if (s->blocked || total == 0)
        return 0;
    if (s->tls)
        return write_tls(s, parts, count);
    ssize_t taken = write_plain(s, parts, count, total);
    if (taken < 0 && errno != EAGAIN && errno != EINTR)
        return fail_with(s, errno);
    if (taken < (ssize_t)total)
        wait_for_room(s);
    return MAX(taken, 0);
}

void socket_skip_written(struct span **parts, size_t *count, size_t taken) {
    for (; *count && taken >= (*parts)->len; ++*parts, --*count)
        taken -= (*parts)->len;
    if (*count)
        **parts = span_after(**parts, taken);
}

void socket_set_reading(struct socket *s, bool reading) {
    s->reading = reading;
    update_watch(s);
}

static void end_tls(struct socket *s) {
    if (s->tls && !s->failure && SSL_is_init_finished(s->tls) && SSL_shutdown(s->tls) < 0)
        tls_failure(s->tls); /* empties OpenSSL's error queue */
    SSL_free(s->tls);
    s->tls = NULL;
}

void socket_end_writing(struct socket *s) {
    end_tls(s);
    shutdown(s->fd, SHUT_WR);
}

void socket_reset(struct socket *s) {
    struct linger at_once = {.l_onoff = 1};
    setsockopt(s->fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    s->failure = "reset";
    socket_close(s);
}

static void on_closed(uv_handle_t *handle) {
    free(CONTAINER_OF(handle, struct socket, poll));
}

void socket_close(struct socket *s) {
    if (!s)
        return;
    end_tls(s);
    uv_close((uv_handle_t *)&s->poll, on_closed);
    close(s->fd);
}
