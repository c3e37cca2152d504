/* The upstream in the rig of rig.py: gives every request the same reply, whole or one event a
 * write. It prints its port. A line on stdin lets held streams go on; at the end of stdin it
 * prints its counts and exits. */
#include <llhttp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "app/cli/flags.h"
#include "lib/base/clock.h"
#include "lib/base/list.h"
#include "tool.h"

enum { WRITES_MAX = 4096 };

struct connection {
    int fd;
    llhttp_t parser;
    size_t writes_done;
    int64_t due;
    struct link link; /* in `paced` or `held` while a stream is open */
};

static struct {
    struct buf writes[WRITES_MAX];
    size_t write_count;
    int64_t gap_ms, hold_after;
    struct link paced; /* in order of `due`, as all gaps are equal */
    struct link held;
    FILE *first_body; /* until that has been read */
    int64_t connections, requests;
    int epoll, listener;
    llhttp_settings_t settings;
} origin = {.hold_after = NONE};

static struct buf *new_write(void) {
    if (origin.write_count == WRITES_MAX)
        give_up("the reply has too many events");
    origin.writes[origin.write_count] = buf_with_limit(32 * MIB);
    return &origin.writes[origin.write_count++];
}

static struct buf *start_reply(const char *content_type) {
    struct buf *write = new_write();
    buf_printf(write,
               "HTTP/1.1 200 OK\r\nContent-Type: %s\r\n"
               "Date: Mon, 01 Jun 2026 12:00:00 GMT\r\nCache-Control: no-cache\r\n"
               "x-request-id: req_5f0c2a7e91d84b36a1c7e4d09b2f6a83\r\n",
               content_type);
    return write;
}

static void plan_whole(struct span body) {
    struct buf *write = start_reply("application/json");
    buf_printf(write, "Content-Length: %zu\r\n\r\n", body.len);
    buf_add(write, body);
}

static void plan_stream(struct span events) {
    struct buf *write = start_reply("text/event-stream");
    buf_add_text(write, "Transfer-Encoding: chunked\r\n\r\n");
    for (;; write = new_write()) {
        const char *blank_line = memmem(events.at, events.len, "\n\n", 2);
        if (!blank_line)
            give_up("the reply ends inside an event");
        struct span event = span_between(events.at, blank_line + 2);
        buf_printf(write, "%zx\r\n%.*s\r\n", event.len, SPAN_ARG(event));
        events = span_after(events, event.len);
        if (events.len == 0)
            break;
    }
    buf_add_text(write, "0\r\n\r\n");
}

/* A late write delays the rest. Catching up would put two events in one read. */
static void pace(struct connection *c) {
    c->due = clock_after_ms(clock_now(), origin.gap_ms);
    list_append(&origin.paced, &c->link);
}

static void write_next(struct connection *c) {
    send_all(c->fd, buf_span(&origin.writes[c->writes_done++]));
    if (c->writes_done == origin.write_count)
        c->writes_done = 0;
    else if ((int64_t)c->writes_done == origin.hold_after)
        list_append(&origin.held, &c->link);
    else
        pace(c);
}

/* Returns when the next write is due. */
static int64_t write_due(void) {
    int64_t now = clock_now();
    while (!list_is_empty(&origin.paced)) {
        struct connection *c = CONTAINER_OF(origin.paced.next, struct connection, link);
        if (c->due > now)
            return c->due;
        link_remove(&c->link);
        write_next(c);
    }
    return NEVER;
}

static int on_body(llhttp_t *parser, const char *at, size_t len) {
    (void)parser;
    if (origin.first_body && fwrite(at, 1, len, origin.first_body) != len)
        give_up("cannot save the first body");
    return 0;
}

static int on_request(llhttp_t *parser) {
    struct connection *c = CONTAINER_OF(parser, struct connection, parser);
    if (c->writes_done)
        give_up("a request came in the middle of a reply");
    if (parser->method != HTTP_POST) { /* a gateway may ask for its health or its models */
        send_all(c->fd, SPAN("HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n{\"data\":[]}"));
        return 0;
    }
    if (origin.first_body)
        must(fclose(origin.first_body), "cannot save the first body");
    origin.first_body = NULL;
    origin.requests++;
    write_next(c);
    return 0;
}

static void accept_one(void) {
    struct connection *c = calloc(1, sizeof *c);
    if (!c)
        give_up("out of memory");
    c->fd = must(accept(origin.listener, NULL, NULL), "accept");
    llhttp_init(&c->parser, HTTP_REQUEST, &origin.settings);
    watch(origin.epoll, c->fd, c);
    origin.connections++;
}

static void read_request(struct connection *c) {
    static char bytes[READ_SIZE];
    ssize_t count = read(c->fd, bytes, sizeof bytes);
    if (count <= 0) {
        link_remove(&c->link);
        close(c->fd);
        free(c);
    } else if (llhttp_execute(&c->parser, bytes, count) != HPE_OK) {
        give_up("bad request: %s", llhttp_get_error_reason(&c->parser));
    }
}

/* False at the end of stdin. */
static bool read_order(void) {
    char line[64];
    if (read(STDIN_FILENO, line, sizeof line) <= 0)
        return false;
    for (struct link *link; (link = list_shift(&origin.held));)
        pace(CONTAINER_OF(link, struct connection, link));
    return true;
}

static void start_listening(void) {
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    origin.listener = open_socket();
    must(bind(origin.listener, (struct sockaddr *)&address, size), "bind");
    must(listen(origin.listener, CONNECTIONS_MAX), "listen");
    must(getsockname(origin.listener, (struct sockaddr *)&address, &size), "getsockname");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
}

static void serve(void) {
    origin.epoll = must(epoll_create1(0), "epoll_create1");
    watch(origin.epoll, STDIN_FILENO, NULL);
    watch(origin.epoll, origin.listener, &origin.listener);
    for (;;) {
        struct epoll_event events[EVENTS_PER_WAIT];
        int count = epoll_wait(origin.epoll, events, EVENTS_PER_WAIT, wait_ms(write_due()));
        for (int i = 0; i < count; i++) {
            if (events[i].data.ptr == &origin.listener)
                accept_one();
            else if (events[i].data.ptr)
                read_request(events[i].data.ptr);
            else if (!read_order())
                return;
        }
    }
}

int main(int argc, char **argv) {
    const char *reply = NULL, *first_body = NULL;
    const struct flag flags[] = {
        {"reply", FLAG_TEXT, &reply, "FILE", .help = "the body of every reply"},
        {"gap-ms", FLAG_COUNT, &origin.gap_ms, "N", .help = "stream it, an event every N ms"},
        {"hold-after", FLAG_COUNT, &origin.hold_after, "N", .help = "pause streams after N events"},
        {"first-body", FLAG_TEXT, &first_body, "FILE", .help = "save the first request's body"},
    };
    const struct usage_page page = {"overhead_origin", "[flags]", "Answers on loopback.", flags,
                                    .flag_count = COUNT(flags)};
    flags_read(argc - 1, argv + 1, page);
    if (first_body && !(origin.first_body = fopen(first_body, "w")))
        give_up("cannot create %s", first_body);
    (origin.gap_ms ? plan_stream : plan_whole)(must_read_file(reply));
    list_init(&origin.paced);
    list_init(&origin.held);
    origin.settings = (llhttp_settings_t){.on_body = on_body, .on_message_complete = on_request};
    start_listening();
    serve();
    printf("{\"connections\":%lld,\"requests\":%lld}\n", (long long)origin.connections,
           (long long)origin.requests);
    return 0;
}
