/* The client in the rig of rig.py: sends one request over and over to a loopback port, and
 * insists on status 200 and the expected body, byte for byte. It prints its figures as JSON. */
#include <llhttp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "app/cli/flags.h"
#include "lib/base/clock.h"
#include "tool.h"

enum { TIME_LIMIT_MS = 90000, REQUESTS_MAX = 1000000 };

struct connection {
    int fd;
    llhttp_t parser;
    int64_t sent_at;
    size_t received; /* of this reply's body */
};

static struct {
    int64_t port, connection_count, requests, spacing_us, announce_at;
    struct buf request;
    struct span reply;
    int64_t opened, sent, answered, past_mark, body_reads;
    bool read_had_body, respelled;
    struct flag_list headers;
    const char *path, *key;
    const char *proof; /* text that each reply must have, or NULL */
    int64_t proofs;
    int epoll;
    llhttp_settings_t settings;
} load = {.connection_count = 1, .requests = 1};
static struct connection connections[CONNECTIONS_MAX];
static int64_t latencies[REQUESTS_MAX];

static void send_next(struct connection *c) {
    if (load.sent == load.requests)
        return;
    load.sent++;
    c->received = 0;
    c->sent_at = clock_now();
    send_all(c->fd, buf_span(&load.request));
}

static void count_past_mark(size_t before, size_t after) {
    size_t mark = load.announce_at;
    if (before < mark && after >= mark && ++load.past_mark == load.connection_count) {
        puts("open");
        fflush(stdout);
    }
}

static int on_body(llhttp_t *parser, const char *at, size_t len) {
    struct connection *c = CONTAINER_OF(parser, struct connection, parser);
    struct span got = {at, len}, want = span_head(span_after(load.reply, c->received), len);
    if (load.respelled ? parser->status_code != 200 : !span_equal(got, want))
        give_up("wrong reply, with status %d, from byte %zu: %.*s", parser->status_code,
                c->received, SPAN_ARG(span_head(got, 400)));
    count_past_mark(c->received, c->received + len);
    c->received += len;
    load.read_had_body = true;
    return 0;
}

static int on_reply(llhttp_t *parser) {
    struct connection *c = CONTAINER_OF(parser, struct connection, parser);
    size_t least = load.respelled ? load.reply.len / 2 : load.reply.len;
    if (parser->status_code != 200 || c->received < least)
        give_up("wrong reply: status %d, and %zu of %zu bytes", parser->status_code, c->received,
                load.reply.len);
    if (load.answered == load.sent)
        give_up("more replies than requests");
    latencies[load.answered++] = clock_now() - c->sent_at;
    send_next(c);
    return 0;
}

static void read_reply(struct connection *c) {
    static char bytes[READ_SIZE];
    int count = must(read(c->fd, bytes, sizeof bytes), "read");
    if (count == 0)
        give_up("the server closed a connection after %lld replies", (long long)load.answered);
    load.read_had_body = false;
    load.proofs += load.proof && span_contains((struct span){bytes, (size_t)count}, load.proof);
    if (llhttp_execute(&c->parser, bytes, count) != HPE_OK)
        give_up("bad reply: %s", llhttp_get_error_reason(&c->parser));
    load.body_reads += load.read_had_body;
}

/* Opens the connections whose turn has come. Returns when the next one's will. */
static int64_t open_due(int64_t start) {
    for (int64_t now = clock_now(); load.opened < load.connection_count; load.opened++) {
        int64_t due = start + load.opened * load.spacing_us * NS_PER_US;
        if (due > now)
            return due;
        struct connection *c = &connections[load.opened];
        struct sockaddr_in address = loopback(load.port);
        c->fd = open_socket();
        must(connect(c->fd, (struct sockaddr *)&address, sizeof address), "connect");
        llhttp_init(&c->parser, HTTP_RESPONSE, &load.settings);
        watch(load.epoll, c->fd, c);
        send_next(c);
    }
    return NEVER;
}

static void run(void) {
    int64_t start = clock_now(), deadline = clock_after_ms(start, TIME_LIMIT_MS);
    load.epoll = must(epoll_create1(0), "epoll_create1");
    while (load.answered < load.requests) {
        if (clock_now() >= deadline)
            give_up("out of time after %lld replies", (long long)load.answered);
        struct epoll_event events[EVENTS_PER_WAIT];
        int64_t due = open_due(start);
        int count = epoll_wait(load.epoll, events, EVENTS_PER_WAIT, wait_ms(MIN(due, deadline)));
        for (int i = 0; i < count; i++)
            read_reply(events[i].data.ptr);
    }
    if (load.proof && load.proofs != load.answered)
        give_up("only %lld replies had \"%s\"", (long long)load.proofs, load.proof);
}

static void build_request(struct span body) {
    load.request = buf_with_limit(32 * MIB);
    buf_printf(&load.request,
               "POST %s HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n"
               "Accept: application/json\r\nContent-Type: application/json\r\n"
               "User-Agent: overhead_load\r\nAuthorization: Bearer %s\r\n"
               "Content-Length: %zu\r\n",
               load.path, (int)load.port, load.key, body.len);
    for (size_t i = 0; i < load.headers.count; i++)
        buf_printf(&load.request, "%s\r\n", load.headers.items[i]);
    buf_add_text(&load.request, "\r\n");
    buf_add(&load.request, body);
    if (load.request.failed)
        give_up("out of memory");
}

static int compare_times(const void *a, const void *b) {
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

static void print_figures(void) {
    /* The first tenth warms the connections and caches. */
    int64_t *times = latencies + load.answered / 10;
    size_t count = load.answered - load.answered / 10;
    qsort(times, count, sizeof *times, compare_times);
    int64_t p50 = times[count / 2], p99 = times[count * 99 / 100];
    printf("{\"body_reads\":%lld,\"p50_us\":%.1f,\"p99_us\":%.1f}\n", (long long)load.body_reads,
           (double)p50 / NS_PER_US, (double)p99 / NS_PER_US);
}

int main(int argc, char **argv) {
    const char *request = NULL, *reply = NULL;
    load.path = "/v1/chat/completions";
    load.key = "none";
    const struct flag flags[] = {
        {"port", FLAG_COUNT, &load.port, "N", "on 127.0.0.1", .min = 1, .max = UINT16_MAX},
        {"path", FLAG_TEXT, &load.path, "PATH", .help = "to post to"},
        {"key", FLAG_TEXT, &load.key, "KEY", .help = "the bearer token"},
        {"proof", FLAG_TEXT, &load.proof, "LINE", .help = "a header that each reply must have"},
        {"request", FLAG_TEXT, &request, "FILE", .help = "the body to send"},
        {"reply", FLAG_TEXT, &reply, "FILE", .help = "the body to expect"},
        {"requests", FLAG_COUNT, &load.requests, "N", "in all", .min = 1, .max = REQUESTS_MAX},
        {"connections", FLAG_COUNT, &load.connection_count, "N", "each with one request in flight",
         .min = 1, .max = CONNECTIONS_MAX},
        {"spacing-us", FLAG_COUNT, &load.spacing_us, "N", "between two new connections",
         .max = 1000000},
        {"header", FLAG_LIST, &load.headers, "LINE", .help = "to send as well"},
        {"respelled", FLAG_SWITCH, &load.respelled,
         .help = "accept any reply of at least half the length"},
        {"announce-at", FLAG_COUNT, &load.announce_at, "BYTES",
         .help = "print \"open\" once every connection has this much of its reply"},
    };
    const struct usage_page page = {"overhead_load", "[flags]", "Loads a loopback port.", flags,
                                    .flag_count = COUNT(flags)};
    flags_read(argc - 1, argv + 1, page);
    build_request(must_read_file(request));
    load.reply = must_read_file(reply);
    load.settings = (llhttp_settings_t){.on_body = on_body, .on_message_complete = on_reply};
    run();
    print_figures();
    return 0;
}
