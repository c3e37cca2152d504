#include "call/passthrough.h"

#include <inttypes.h>
#include <stdlib.h>

#include "call/background.h"
#include "call/rate_limit.h"
#include "call/respond.h"
#include "call/stages/affinity.h"
#include "core/trace/request_id.h"
#include "lib/net/http/fetch.h"
#include "services/upstream/upstream_headers.h"

struct passthrough {
    struct task task;
    struct timer timer;
    struct worker *worker;
    const struct config *config;
    struct http_exchange *exchange; /* NULL once released */
    struct span path;               /* borrows the request */
    struct affinity *issuer;        /* of the id in the path; or NULL */
    size_t replica; /* the issuer, or else the first, where files and batches live */
    struct fetch fetch;
    struct buf head;
    struct span parts[2];
    int64_t deadline;
    bool head_sent;
    struct buf id, reply; /* only of a background response whose cost is held */
};

static void end(struct passthrough *relay) {
    if (relay->exchange)
        http_exchange_release(relay->exchange);
    affinity_free(relay->issuer);
    fetch_close(&relay->fetch);
    timer_stop(relay->worker->loop, &relay->timer);
    task_cancel(&relay->task);
    buf_free(&relay->head);
    buf_free(&relay->id);
    buf_free(&relay->reply);
    config_release(relay->config);
    free(relay);
}

/* Once the head has gone, releasing cuts the connection, which is all that can be said. */
static void fail(struct passthrough *relay, enum code code, struct error *why) {
    if (!relay->head_sent) {
        error_format(why, "The upstream \"%s\" failed: %s.", relay->config->passthrough->name,
                     why->message);
        respond_error(relay->worker, relay->exchange, api_error_of(code, span_of(why->message)));
        relay->exchange = NULL;
    }
    end(relay);
}

static bool send_head(struct passthrough *relay) {
    const struct http_head *head = fetch_head(&relay->fetch);
    if ((head->status == 401 || head->status == 403) && !relay->config->passthrough->forward_auth)
        return false;
    char id[REQUEST_ID_TEXT_SIZE];
    struct buf *headers = respond_start_headers(
        relay->worker, request_id_format(request_id_next(), id),
        auth_cors_origin(relay->config, http_exchange_request(relay->exchange)->head));
    upstream_headers_add_relayed(headers, head);
    http_stream_start(relay->exchange, head->status, buf_span(headers), SPAN(""), false);
    http_exchange_drop_request(relay->exchange);
    return relay->head_sent = true;
}

static bool may_be_repeated(struct span method) {
    static const char *const idempotent[] = {"GET", "HEAD", "PUT", "DELETE", "OPTIONS"};
    return span_index(method, idempotent, COUNT(idempotent)) != NONE;
}

static void start_fetch(struct passthrough *relay, bool needs_new_connection) {
    const struct upstream *upstream = relay->config->passthrough;
    const struct http_request *request = http_exchange_request(relay->exchange);
    relay->parts[0] = buf_span(&relay->head);
    relay->parts[1] = request->body;
    struct fetch_request outgoing = {
        .origin = upstream->replicas[relay->replica],
        .parts = relay->parts,
        .part_count = COUNT(relay->parts),
        .connect_timeout_ms = upstream->connect_timeout_ms,
        .expects_no_body = span_is(request->method, "HEAD"),
        .needs_new_connection = needs_new_connection,
        .signer = signer_for(relay->worker->state->commons->credentials, relay->config, upstream,
                             relay->replica, provider_of(upstream)->own_api)};
    fetch_init(&relay->fetch, relay->worker->pool, &outgoing, &relay->task);
}

/* A client may delete a response as soon as it has it, or hold the only key that can fetch it. */
static void watch_for_usage(struct passthrough *relay, struct span path) {
    struct span rest = span_after(path, 1), resource = span_cut(&rest, '/'),
                id = span_cut(&rest, '/');
    if (!span_is(resource, "responses") || (rest.len && !span_is(rest, "cancel")) ||
        !background_has(relay->worker->state->commons->background, id))
        return;
    relay->id = buf_with_limit(IDENTIFIER_MAX);
    relay->reply = buf_with_limit((size_t)relay->config->limits.reply);
    buf_add(&relay->id, id);
}

static void observe(struct passthrough *relay, enum fetch_event event) {
    if (event == FETCH_DATA)
        buf_add(&relay->reply, relay->fetch.data);
    else if (event == FETCH_END && !relay->reply.failed)
        background_observe(relay->worker->state->commons->background, buf_span(&relay->id),
                           buf_span(&relay->reply), &relay->worker->reply_doc);
}

static void drive(struct task *task) {
    struct passthrough *relay = CONTAINER_OF(task, struct passthrough, task);
    struct http_exchange *exchange = relay->exchange;
    struct error why;
    enum fetch_event event = FETCH_DATA;
    while (event != FETCH_WAIT && event != FETCH_END && !http_exchange_is_gone(exchange)) {
        fetch_pause(&relay->fetch, http_exchange_backlog(exchange) > 0);
        event = fetch_next(&relay->fetch, &why);
        if (event == FETCH_FAILED && relay->fetch.on_reused_connection && !relay->fetch.read_any) {
            start_fetch(relay, true);
            continue;
        }
        if (event == FETCH_FAILED) {
            fail(relay,
                 relay->fetch.awaits_signer ? CODE_UPSTREAM_AUTH
                 : relay->fetch.wrote_any   ? CODE_UPSTREAM_BROKEN
                                            : CODE_UPSTREAM_UNREACHABLE,
                 &why);
            return;
        }
        if (event == FETCH_HEAD && !send_head(relay)) {
            error_format(&why, "it refused pacer's key; check its %s",
                         credential_key_name(
                             &relay->config->passthrough->settings[relay->replica].credential));
            fail(relay, CODE_UPSTREAM_AUTH, &why);
            return;
        }
        if (relay->id.len)
            observe(relay, event);
        if (event == FETCH_DATA || event == FETCH_END)
            http_stream_write(exchange, event == FETCH_DATA ? relay->fetch.data : SPAN(""),
                              event == FETCH_END);
    }
    if (event != FETCH_WAIT) {
        end(relay);
    } else if (clock_now() >= relay->deadline) {
        error_format(&why, "no answer within the default workflow's max_total_ms (%" PRId64 ")",
                     relay->config->default_workflow->budget.max_total_ms);
        fail(relay, CODE_DEADLINE_EXCEEDED, &why);
    } else {
        timer_wake_by(relay->worker->loop, &relay->timer, relay->deadline);
    }
}

/* The relay's task, until the replica is known. */
static void send_request(struct task *task) {
    struct passthrough *relay = CONTAINER_OF(task, struct passthrough, task);
    if (http_exchange_is_gone(relay->exchange)) {
        end(relay);
        return;
    }
    if (relay->issuer && !affinity_advance(relay->issuer))
        return;
    const struct http_request *request = http_exchange_request(relay->exchange);
    const struct upstream *upstream = relay->config->passthrough;
    relay->replica = affinity_replica(relay->issuer, upstream);
    provider_write_head(
        &relay->head,
        &(struct upstream_request){
            upstream, relay->replica, .api = provider_of(upstream)->own_api,
            .method = request->method, .path = relay->path, .query = request->query,
            .caller = request->head, .headers = "accept-encoding: identity\r\n",
            .body = &request->body,
            .part_count = request->body.len || request->head->content_length != NONE});
    if (relay->head.failed) {
        respond_lack_memory(relay->worker, relay->exchange);
        relay->exchange = NULL;
        end(relay);
        return;
    }
    /* A kept connection may close under a request, and then nobody knows if it was carried out. */
    start_fetch(relay, !may_be_repeated(request->method));
    task->run = drive;
    drive(task);
}

/* Providers add routes, so what is not known to be free is taken to cost money. */
static bool is_free(struct span method, struct span path) {
    static const char *const reads[] = {"GET", "HEAD", "DELETE", "OPTIONS"};
    static const char *const resources[] = {"files", "uploads", "conversations", "moderations"};
    struct span rest = span_after(path, 1), resource = span_cut(&rest, '/');
    return span_index(method, reads, COUNT(reads)) != NONE ||
           span_index(resource, resources, COUNT(resources)) != NONE ||
           (span_ends(rest, "/cancel") && !memchr(rest.at, '#', rest.len));
}

void passthrough_start(struct worker *worker, struct http_exchange *exchange, struct span path) {
    if (!(is_free(http_exchange_request(exchange)->method, path)
              ? rate_limit_admit(worker, exchange, SPAN_NONE)
              : rate_limit_admit_unmetered(worker, exchange)))
        return;
    const struct config *config = worker->state->config;
    const struct http_request *request = http_exchange_request(exchange);
    struct passthrough *relay = malloc(sizeof *relay);
    if (!relay) {
        respond_lack_memory(worker, exchange);
        return;
    }
    *relay = (struct passthrough){
        .task.run = send_request,
        .timer.wake = &relay->task,
        .worker = worker,
        .config = config_hold(config),
        .exchange = exchange,
        .path = path,
        .head = buf_with_limit((size_t)config->limits.headers + MIB),
        .deadline =
            clock_after_ms(request->first_byte_at, config->default_workflow->budget.max_total_ms)};
    watch_for_usage(relay, path);
    if (config->passthrough->replica_count > 1)
        relay->issuer = affinity_of_path(worker, &relay->task, path);
    http_exchange_watch(exchange, &relay->task);
    loop_post(worker->loop, &relay->task);
}
