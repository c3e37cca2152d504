#include "lib/net/io/listener.h"

#include <errno.h>
#include <linux/filter.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { BACKLOG = 65535 }; /* the kernel lowers it to somaxconn */

static int bind_socket(const struct addrinfo *address, bool shared) {
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), on = 1;
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on); /* accepted sockets inherit it */
    if (shared)
        setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0 && listen(fd, BACKLOG) == 0)
        return fd;
    int problem = errno;
    close(fd);
    errno = problem;
    return -1;
}

/* Returns 0 or an errno. */
static int bind_all(struct addrinfo *address, int *port, int *fds, size_t count) {
    /* The first socket is not shared while it binds. Otherwise a second gateway would quietly
     * take half of the first one's connections. */
    if ((fds[0] = bind_socket(address, false)) < 0)
        return errno;
    getsockname(fds[0], address->ai_addr, &address->ai_addrlen);
    *port = ntohs(((struct sockaddr_in *)(void *)address->ai_addr)->sin_port); /* same in IPv6 */
    if (count > 1)
        setsockopt(fds[0], SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int));
    for (size_t i = 1; i < count; i++) {
        if ((fds[i] = bind_socket(address, true)) < 0) {
            int problem = errno;
            while (i--)
                close(fds[i]);
            return problem;
        }
    }
    return 0;
}

bool listener_open(const char *host, int *port, int *fds, size_t count, struct error *error) {
    char service[16];
    snprintf(service, sizeof service, "%d", *port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int problem = getaddrinfo(host, service, &hints, &found);
    if (problem)
        return FAIL(error, "cannot listen on %s: %s", host, gai_strerror(problem));
    struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next) /* more clients reach IPv4 */
        chosen = chosen->ai_next;
    problem = bind_all(chosen->ai_family == AF_INET ? chosen : found, port, fds, count);
    freeaddrinfo(found);
    return !problem || FAIL(error, "cannot listen on %s:%s: %s", host, service, strerror(problem));
}

void listener_ignore_new(int fd) {
    enum { FLAGS_AT = 13 }; /* in the TCP header, where the filter starts */
    struct sock_filter drop_syn[] = {BPF_STMT(BPF_LD | BPF_B | BPF_ABS, FLAGS_AT),
                                     BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, TH_SYN, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, 0),
                                     BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)};
    struct sock_fprog program = {COUNT(drop_syn), drop_syn};
    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

void listener_prepare_process(void) {
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}
