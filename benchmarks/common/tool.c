#include "tool.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "lib/base/clock.h"

void give_up(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

int must(int result, const char *what) {
    if (result < 0)
        give_up("%s: %s", what, strerror(errno));
    return result;
}

struct span must_read_file(const char *path) {
    struct buf file = buf_with_limit(16 * MIB);
    if (!path)
        give_up("a file is not named (see --help)");
    if (!buf_add_file(&file, path))
        give_up("%s: %s", path, strerror(errno));
    return buf_span(&file);
}

struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int open_socket(void) {
    int fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket"), on = 1;
    must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "TCP_NODELAY");
    struct timeval queue_timeout = {.tv_sec = 30};
    must(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &queue_timeout, sizeof queue_timeout),
         "SO_SNDTIMEO");
    return fd;
}

void watch(int epoll, int fd, void *owner) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = owner};
    must(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

void send_all(int fd, struct span bytes) {
    while (bytes.len)
        bytes = span_after(bytes, must(send(fd, bytes.at, bytes.len, MSG_NOSIGNAL), "send"));
}

int wait_ms(int64_t due) {
    return due == NEVER ? -1 : (int)((MAX(due - clock_now(), 0) + NS_PER_MS - 1) / NS_PER_MS);
}
