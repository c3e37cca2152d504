/* tool.h: what the origin and the load client share. Each has one thread, and its memory lives
 * until it exits. Any failure ends the program, since it would spoil the measurement. */
#pragma once
#include <netinet/in.h>

#include "lib/base/buf.h"

enum { CONNECTIONS_MAX = 16384, EVENTS_PER_WAIT = 256, READ_SIZE = 256 * 1024 };

_Noreturn void give_up(const char *format, ...) PRINTF_LIKE(1, 2);
/* Returns what a system call returned, unless that is an error. */
int must(int result, const char *what);
struct span must_read_file(const char *path);

struct sockaddr_in loopback(int port);
/* A blocking TCP socket that sends at once. Sockets accepted from it do so too. */
int open_socket(void);
void watch(int epoll, int fd, void *owner);
/* Blocks until the kernel has taken it all. */
void send_all(int fd, struct span bytes);
/* An epoll_wait timeout that ends no earlier than `due`. */
int wait_ms(int64_t due);
