/* A listener that is about to close, on loopback. */
#include "lib/net/io/listener.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "unit.h"

static int start_connecting(int port) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    (void)!connect(fd, (struct sockaddr *)&address, sizeof address);
    return fd;
}

static int outcome_of(int fd) {
    int error = 0;
    assert_int_equal(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 20000), 1);
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    return error;
}

static void a_late_client_is_refused_and_not_reset(void **state) {
    (void)state;
    int port = 0, listener;
    assert_true(listener_open("127.0.0.1", &port, &listener, 1, &(struct error){0}));
    int early = start_connecting(port);
    assert_int_equal(outcome_of(early), 0);
    assert_int_equal(poll(&(struct pollfd){listener, POLLIN, 0}, 1, 20000), 1);
    listener_ignore_new(listener);
    int accepted = accept(listener, NULL, NULL), late = start_connecting(port);
    assert_true(accepted >= 0);
    close(listener);
    assert_int_equal(outcome_of(late), ECONNREFUSED);
    close(early);
    close(accepted);
    close(late);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_late_client_is_refused_and_not_reset)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
