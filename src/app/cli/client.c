#include "app/cli/client.h"

#include <signal.h>
#include <stdlib.h>

#include "core/config/config.h"
#include "lib/json/node.h"

enum { CONNECT_MS = 5000, SILENCE_MS = 120000 };

struct asking {
    struct client *client;
    const struct client_request *request;
    struct fetch fetch;
    struct task task;
    struct timer timer;
    int64_t heard_at;
    bool is_whole;
};

static const char *from_environment(const char *given, const char *name) {
    const char *value = given ? given : getenv(name);
    return value && value[0] ? value : NULL;
}

/* A file that was not asked for, and cannot be loaded here, is no reason to fail. */
static void add_configured_url(struct client *client, struct buf *url) {
    const char *file = client->settings->config_file;
    struct config *config =
        config_load(&(struct config_flags){file, .workers = NONE}, &client->why);
    if (!config && file)
        command_refuse("%s (--url needs no file)", client->why.message);
    if (!config) {
        buf_add_text(url, "http://127.0.0.1:4100");
        return;
    }
    const char *host = config->listen_host;
    host = strcmp(host, "0.0.0.0") == 0 ? "127.0.0.1" : strcmp(host, "::") == 0 ? "::1" : host;
    buf_printf(url, "%s://%s", config->tls ? "https" : "http",
               url_join_host(host, config->listen_port).text);
    config_release(config);
}

static void find_origin(struct client *client) {
    const struct client_settings *settings = client->settings;
    struct span given = span_of(
        settings->config_file ? settings->url : from_environment(settings->url, "PACER_URL"));
    struct buf url = buf_with_limit(8 * KIB);
    given.len -= span_ends(given, "/");
    given.len -= span_ends(given, "/v1") ? 3 : 0; /* as an SDK has it */
    buf_add(&url, given);
    if (!given.at)
        add_configured_url(client, &url);
    client->origin = origin_new(buf_text(&url), settings->ca_file, &client->why);
    buf_free(&url);
    if (!client->origin)
        command_refuse("the gateway's URL: %s", client->why.message);
}

void client_open(struct client *client, const struct client_settings *settings) {
    *client = (struct client){.settings = settings, .body = buf_with_limit(GIB)};
    const char *values[] = {from_environment(settings->key, "PACER_KEY"), settings->tenant,
                            settings->user, settings->run, settings->idempotency_key};
    for (size_t i = 0; i < COUNT(values); i++)
        if (values[i] && strpbrk(values[i], "\r\n"))
            command_refuse("a key or name has a line break in it");
    signal(SIGPIPE, SIG_IGN);
    find_origin(client);
    if (!(client->loop = loop_new(&client->why)) || !(client->pool = pool_new(client->loop)))
        command_refuse("%s", client->loop ? "out of memory" : client->why.message);
}

/* Whether the request goes on. */
static bool take_event(struct asking *a, enum fetch_event event) {
    struct client *client = a->client;
    a->heard_at = clock_now();
    if (event == FETCH_HEAD)
        client->status = fetch_head(&a->fetch)->status;
    if (event == FETCH_DATA)
        buf_add(&client->body, a->fetch.data);
    if (client->body.failed)
        return FAIL(&client->why, "its answer is too large");
    a->is_whole =
        event == FETCH_END || (event == FETCH_DATA && client->status < 300 && a->request->consume &&
                               !a->request->consume(a->request->context, &client->body));
    return !a->is_whole && event != FETCH_FAILED;
}

static void go_on(struct task *task) {
    struct asking *a = CONTAINER_OF(task, struct asking, task);
    struct client *client = a->client;
    enum fetch_event event;
    while ((event = fetch_next(&a->fetch, &client->why)) != FETCH_WAIT && take_event(a, event))
        continue;
    int64_t due = clock_after_ms(a->heard_at, SILENCE_MS);
    if (event == FETCH_WAIT && clock_now() < due) {
        timer_wake_by(client->loop, &a->timer, due);
        return;
    }
    if (event == FETCH_WAIT)
        error_format(&client->why, "it was silent for %d s", SILENCE_MS / 1000);
    fetch_close(&a->fetch);
    timer_stop(client->loop, &a->timer);
    task_cancel(&a->task);
    loop_stop(client->loop);
}

static void add_head(struct buf *head, const struct client *client,
                     const struct client_request *request) {
    const struct client_settings *settings = client->settings;
    const char *const headers[][2] = {
        {"authorization: Bearer ", from_environment(settings->key, "PACER_KEY")},
        {"x-pacer-tenant: ", settings->tenant},
        {"x-pacer-user: ", settings->user},
        {"x-pacer-run: ", settings->run},
        {"idempotency-key: ", settings->idempotency_key}};
    fetch_add_request_line(head, client->origin, span_of(request->method), request->path,
                           request->query);
    for (size_t i = 0; i < COUNT(headers); i++)
        if (headers[i][1])
            buf_printf(head, "%s%s\r\n", headers[i][0], headers[i][1]);
    buf_printf(head,
               "user-agent: pacer/" PACER_VERSION "\r\ncontent-type: application/json\r\n"
               "content-length: %zu\r\n\r\n",
               request->body.len);
}

static bool explain_refusal(struct client *client) {
    struct jdoc doc = {.max_depth = 16};
    struct buf message = buf_with_limit(MIB);
    jnode_add_text(&message, jnode_get(jnode_get(jdoc_scan(&doc, buf_span(&client->body)), "error"),
                                       "message"));
    if (client->status == 401)
        error_format(&client->why, "the gateway wants one of its keys: set PACER_KEY, or --key");
    else if (message.len)
        error_format(&client->why, "%s", buf_text(&message));
    else
        error_format(&client->why, "the answer was HTTP %d, and not from pacer; check --url",
                     client->status);
    buf_free(&message);
    jdoc_free(&doc);
    return false;
}

bool client_ask(struct client *client, const struct client_request *request) {
    struct buf head = buf_with_limit(MIB);
    add_head(&head, client, request);
    struct span parts[] = {buf_span(&head), request->body};
    struct asking a = {client, request, .task.run = go_on, .heard_at = clock_now()};
    a.timer.wake = &a.task;
    client->status = 0;
    buf_clear(&client->body);
    error_format(&client->why, "the request is too large");
    if (!head.failed) {
        fetch_init(&a.fetch, client->pool,
                   &(struct fetch_request){client->origin, parts, request->body.len ? 2 : 1,
                                           .connect_timeout_ms = CONNECT_MS},
                   &a.task);
        loop_post(client->loop, &a.task);
        loop_run(client->loop);
    }
    buf_free(&head);
    if (!a.is_whole)
        return FAIL(&client->why, "%s the gateway at %.*s: %s%s",
                    client->status ? "lost" : "no answer from",
                    SPAN_ARG(client->origin->url.authority), client->why.message,
                    client->status ? "" : ". Is it running? --url names another");
    return client->status < 300 || explain_refusal(client);
}
