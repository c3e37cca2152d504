/* The notifier against a real receiver on loopback, in the same loop. */
#include "services/webhook/notifier.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "configs.h"
#include "lib/net/http/http_server.h"
#include "lib/net/io/listener.h"
#include "services/webhook/webhook_request.h"

enum { SILENT = 0, TIMEOUT_S = 20 };
enum hook { HOOK_SIGNED, HOOK_SLACK, HOOK_RAW };

struct bench {
    struct loop *loop;
    struct pool *pool;
    struct http_server *server;
    struct notifier *notifier;
    struct config *config;
    int statuses[NOTIFIER_TRIES]; /* the signed webhook's answers; the last one repeats */
    const char *headers;
    size_t requests, held_count;
    struct http_exchange *held[32];
    struct buf seen; /* a line for each request */
    struct task stop;
    struct timer timer;
};

static void receive(void *context, struct http_exchange *exchange) {
    struct bench *b = context;
    const struct http_request *request = http_exchange_request(exchange);
    if (request->fault) {
        http_exchange_release(exchange);
        return;
    }
    buf_printf(&b->seen, "%.*s?%.*s %.*s %.*s\n", SPAN_ARG(request->path), SPAN_ARG(request->query),
               SPAN_ARG(http_header(request->head, "webhook-id")),
               SPAN_ARG(span_head(request->body, 200)));
    int status =
        span_starts(request->path, "/in") ? b->statuses[MIN(b->requests, NOTIFIER_TRIES - 1)] : 200;
    b->requests++;
    if (status == SILENT) {
        assert_true(b->held_count < COUNT(b->held));
        b->held[b->held_count++] = exchange;
        return;
    }
    http_respond(exchange, status, span_of(b->headers), SPAN("ok"));
    http_exchange_release(exchange);
}

static void stop(struct task *task) {
    loop_stop(CONTAINER_OF(task, struct bench, stop)->loop);
}

static void run_for(struct bench *b, int64_t ms) {
    timer_wake_by(b->loop, &b->timer, clock_after_ms(clock_now(), ms));
    loop_run(b->loop);
}

#define RUN_UNTIL(b, condition)                                                                    \
    for (int64_t end_ = clock_now() + TIMEOUT_S * NS_PER_S; !(condition); run_for((b), 2))         \
    assert_true(clock_now() < end_)

static int set_up(void **state) {
    struct bench *b = *state = calloc(1, sizeof *b);
    INVARIANT(b);
    struct error error;
    int port = 0, fd;
    assert_true(listener_open("127.0.0.1", &port, &fd, 1, &error));
    *b = (struct bench){.loop = loop_new(&error),
                        .headers = "",
                        .seen = buf_with_limit(MIB),
                        .stop.run = stop,
                        .timer.wake = &b->stop};
    struct http_server_options options = {.handle = receive,
                                          .context = b,
                                          .head_limit = MIB,
                                          .body_limit = 4 * MIB,
                                          .backlog_limit = MIB,
                                          .held_bodies = GIB,
                                          .head_timeout_ms = 60000};
    b->server = http_server_new(b->loop, fd, &options, &error);
    b->pool = pool_new(b->loop);
    b->notifier = notifier_new(b->loop, b->pool);
    notifier_set_times(b->notifier, (struct notifier_times){60000, 1, 60000});
    char text[512];
    snprintf(text, sizeof text,
             WORKFLOW("") "webhooks:\n"
                          "  signed: {url: 'http://127.0.0.1:%d/in/?t=1', secret: "
                          "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw}\n"
                          "  chat: {url: 'http://127.0.0.1:%d', format: slack}\n"
                          "  raw: {url: 'http://127.0.0.1:%d/raw', secret: plain words}\n",
             port, port, port);
    b->config = config_from(text);
    return 0;
}

static int tear_down(void **state) {
    struct bench *b = *state;
    notifier_free(b->notifier);
    pool_free(b->pool);
    while (b->held_count)
        http_exchange_release(b->held[--b->held_count]);
    http_server_drain(b->server, &b->stop);
    http_server_cut_off(b->server);
    loop_run(b->loop);
    http_server_free(b->server);
    loop_free(b->loop);
    config_release(b->config);
    buf_free(&b->seen);
    free(b);
    return 0;
}

static void send_to(struct bench *b, enum hook hook, struct span payload) {
    notifier_send(b->notifier, b->config, &b->config->webhooks[hook], SPAN("m_1"), payload,
                  SPAN("<!channel> \"a\" & é\n"));
}

static void answer(struct bench *b, int first, int second, int later) {
    for (size_t i = 0; i < NOTIFIER_TRIES; i++)
        b->statuses[i] = i == 0 ? first : i == 1 ? second : later;
}

static int64_t delivered(const struct bench *b) {
    return notifier_counts(b->notifier).delivered;
}

static int64_t lost(const struct bench *b) {
    return notifier_counts(b->notifier).lost;
}

static void signatures_match_known_ones(void **state) {
    struct bench *b = *state;
    /* The first is the Standard Webhooks project's test vector; the last is from Python's hmac. */
    static const char *const endings[] = {
        "webhook-signature: v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=\r\n\r\n",
        "webhook-timestamp: 1614265330\r\n\r\n",
        "webhook-signature: v1,X8r2rKntoEWqVpbkfGoPJhW4mV8IuVNDzdgApHtzUlM=\r\n\r\n"};
    for (size_t i = 0; i < COUNT(endings); i++) {
        buf_clear(&b->seen);
        webhook_add_head(&b->seen, &b->config->webhooks[i], SPAN("msg_p5jXN8AQM9LWM0D4loKWxJek"),
                         1614265330, SPAN("{\"test\": 2432232314}"));
        assert_contains(buf_text(&b->seen), endings[i]);
    }
}

static void each_format_arrives_and_outlives_its_configuration(void **state) {
    struct bench *b = *state;
    answer(b, 204, 204, 204);
    send_to(b, HOOK_SIGNED, SPAN("{\"a\":1.0}"));
    send_to(b, HOOK_SLACK, SPAN("{}"));
    config_release(b->config);
    b->config = NULL;
    RUN_UNTIL(b, delivered(b) == 2);
    assert_contains(buf_text(&b->seen), "/in/?t=1 m_1 {\"a\":1.0}\n");
    assert_contains(buf_text(&b->seen),
                    "/? m_1 {\"text\":\"&lt;!channel&gt; \\\"a\\\" &amp; é\\n\",\"mrkdwn\":false");
}

static void failures_are_retried_a_few_times(void **state) {
    struct bench *b = *state;
    answer(b, 500, 302, 200);
    send_to(b, HOOK_SIGNED, SPAN("{}"));
    RUN_UNTIL(b, delivered(b) == 1);
    assert_string_equal(buf_text(&b->seen), "/in/?t=1 m_1 {}\n/in/?t=1 m_1 {}\n/in/?t=1 m_1 {}\n");
    answer(b, 503, 503, 503);
    send_to(b, HOOK_SIGNED, SPAN("{}"));
    RUN_UNTIL(b, lost(b) == 1);
    assert_int_equal(b->requests, 3 + NOTIFIER_TRIES);
    answer(b, 410, 410, 410);
    send_to(b, HOOK_SIGNED, SPAN("{}"));
    RUN_UNTIL(b, lost(b) == 2);
    assert_int_equal(b->requests, 3 + NOTIFIER_TRIES + 1);
}

static void silence_is_retried(void **state) {
    struct bench *b = *state;
    notifier_set_times(b->notifier, (struct notifier_times){500, 1, 60000});
    answer(b, SILENT, 200, 200);
    send_to(b, HOOK_SIGNED, SPAN("{}"));
    RUN_UNTIL(b, delivered(b) == 1);
    assert_int_equal(b->held_count, 1);
}

static void an_answer_counts_though_the_loop_was_stalled_past_its_time(void **state) {
    struct bench *b = *state;
    notifier_set_times(b->notifier, (struct notifier_times){1000, 1, 60000});
    answer(b, SILENT, SILENT, SILENT);
    send_to(b, HOOK_SIGNED, SPAN("{}"));
    RUN_UNTIL(b, b->held_count > 0);
    size_t requests = b->requests;
    usleep(1100 * 1000); /* so that the timer's event comes before the socket's */
    http_respond(b->held[b->held_count - 1], 200, SPAN(""), SPAN("ok"));
    RUN_UNTIL(b, delivered(b) + lost(b) == 1);
    assert_int_equal(delivered(b), 1);
    assert_int_equal(b->requests, requests);
}

static void a_drain_cuts_a_wait_short(void **state) {
    struct bench *b = *state;
    answer(b, 429, 200, 200);
    b->headers = "retry-after: 9000000000000000000\r\n";
    send_to(b, HOOK_SIGNED, SPAN("{}"));
    RUN_UNTIL(b, b->requests == 1);
    send_to(b, HOOK_RAW, SPAN("{}")); /* by its end, the first answer has been read */
    RUN_UNTIL(b, delivered(b) == 1);
    run_for(b, 100);
    assert_int_equal(b->requests, 2);
    notifier_drain(b->notifier, &b->stop);
    loop_run(b->loop);
    assert_int_equal(delivered(b), 2);
}

static void a_dead_webhook_is_bounded_and_holds_up_no_other(void **state) {
    struct bench *b = *state;
    notifier_set_times(b->notifier, (struct notifier_times){60000, 1, 20});
    for (int i = 0; i < NOTIFIER_WEBHOOK_MESSAGES + 5; i++)
        send_to(b, HOOK_SIGNED, SPAN("{}"));
    assert_int_equal(lost(b), 5);
    for (int i = 0; i < 30; i++)
        send_to(b, HOOK_RAW, SPAN("{}"));
    RUN_UNTIL(b, delivered(b) == 30 && b->held_count >= NOTIFIER_WEBHOOK_REQUESTS);
    notifier_drain(b->notifier, &b->stop);
    loop_run(b->loop);
    assert_int_equal(b->held_count, NOTIFIER_WEBHOOK_REQUESTS);
    assert_int_equal(lost(b), NOTIFIER_WEBHOOK_MESSAGES + 5);
}

static void what_cannot_be_sent_is_counted(void **state) {
    struct bench *b = *state;
    static char large[NOTIFIER_WEBHOOK_BYTES];
    send_to(b, HOOK_RAW, (struct span){large, sizeof large});
    send_to(b, HOOK_RAW, (struct span){large, sizeof large / 2});
    send_to(b, HOOK_RAW, (struct span){large, sizeof large / 2});
    assert_int_equal(lost(b), 2);
    notifier_send(b->notifier, b->config, b->config->webhooks, SPAN("a\r\nb: c"), SPAN("{}"),
                  SPAN(""));
    assert_int_equal(lost(b), 3);
    RUN_UNTIL(b, delivered(b) == 1);
    send_to(b, HOOK_RAW, SPAN("{}")); /* left for notifier_free */
}

#define BENCH_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    listener_prepare_process();
    const struct CMUnitTest tests[] = {
        BENCH_TEST(signatures_match_known_ones),
        BENCH_TEST(each_format_arrives_and_outlives_its_configuration),
        BENCH_TEST(failures_are_retried_a_few_times),
        BENCH_TEST(silence_is_retried),
        BENCH_TEST(an_answer_counts_though_the_loop_was_stalled_past_its_time),
        BENCH_TEST(a_drain_cuts_a_wait_short),
        BENCH_TEST(a_dead_webhook_is_bounded_and_holds_up_no_other),
        BENCH_TEST(what_cannot_be_sent_is_counted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
