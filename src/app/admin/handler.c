#include "app/admin/handler.h"

#include <stdlib.h>

#include "call/respond.h"
#include "core/trace/request_id.h"
#include "lib/base/memory.h"
#include "services/store/schema.h"

#define BODY_MAX (32 * MIB)
#define ARENA_MAX (64 * MIB)

static bool path_matches(const char *pattern, struct span path, struct span *id) {
    *id = SPAN_NONE;
    for (; *pattern; pattern++) {
        if (strcmp(pattern, "/?") == 0)
            return !path.len || span_is(path, "/");
        if (*pattern == '*') {
            struct span rest = path;
            *id = pattern[1] == '*' ? path : span_cut(&rest, '/');
            pattern += pattern[1] == '*';
        } else if (!path.len || path.at[0] != *pattern) {
            return false;
        }
        path = span_after(path, *pattern == '*' ? id->len : 1);
    }
    return !path.len;
}

const struct route *route_find(const struct route *table, const struct http_request *request,
                               struct span *id) {
    for (const struct route *route = table; route->path; route++)
        for (struct span methods = span_of(route->method); methods.len;)
            if (span_equal(span_cut(&methods, ' '), request->method) &&
                path_matches(route->path, request->path, id))
                return route;
    return NULL;
}

bool route_takes_link(const struct route *route, const struct http_request *request) {
    return route->access == ACCESS_LINK && span_starts(request->query, "token=");
}

bool handler_refuse(struct handler *h, enum code code, const char *format, ...) {
    if (h->is_refused)
        return false;
    va_list arguments;
    va_start(arguments, format);
    error_vformat(&h->why, format, arguments);
    va_end(arguments);
    h->is_refused = true;
    h->code = code;
    return false;
}

bool handler_out_of_memory(struct handler *h) {
    return handler_refuse(h, CODE_OVERLOADED, OUT_OF_MEMORY);
}

bool handler_fail(struct handler *h, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_vformat(&h->why, format, arguments);
    va_end(arguments);
    h->is_refused = true;
    h->code = CODE_OVERLOADED;
    return false;
}

void handler_tell_change(struct handler *h, bool has_changed) {
    h->headers = has_changed ? JSON_HEADERS "x-pacer-changed: true\r\n"
                             : JSON_HEADERS "x-pacer-changed: false\r\n";
}

void handler_format_headers(struct handler *h, const char *format, ...) {
    struct buf lines = buf_with_limit(4 * KIB);
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&lines, format, arguments);
    va_end(arguments);
    h->headers = arena_copy(&h->arena, buf_span(&lines)).at;
    h->arena.failed |= lines.failed;
    buf_free(&lines);
}

bool handler_respond(struct handler *h, int status, const char *headers, struct span body) {
    if (h->arena.failed)
        return handler_out_of_memory(h);
    respond_whole(h->worker, h->exchange, status, span_of(headers), body);
    h->exchange = NULL;
    return false;
}

bool handler_respond_json(struct handler *h, int status, json_t *page) {
    char *text = json_dumps(page, JSON_COMPACT | JSON_REAL_PRECISION(15));
    if (text)
        handler_respond(h, status, "content-type: application/json\r\n", span_of(text));
    else
        handler_out_of_memory(h);
    free(text);
    json_decref(page);
    return false;
}

void handler_start_stream(struct handler *h, struct span data, bool is_last) {
    char id[REQUEST_ID_TEXT_SIZE];
    struct buf *headers = respond_start_headers(h->worker, request_id_format(request_id_next(), id),
                                                auth_cors_origin(h->config, h->request->head));
    buf_add_text(headers, h->headers);
    http_stream_start(h->exchange, h->status, buf_span(headers), data, is_last);
    h->is_streaming = true;
}

static void answer(struct handler *h) {
    if ((h->body.failed || h->arena.failed) && h->code != CODE_OVERLOADED)
        handler_fail(h, OUT_OF_MEMORY);
    struct api_error api_error = api_error_of(h->code, span_of(h->why.message));
    api_error.retry_after_s = h->retry_after_s;
    if (h->is_refused)
        respond_error(h->worker, h->exchange, api_error);
    else
        respond_whole(h->worker, h->exchange, h->status, span_of(h->headers), buf_span(&h->body));
}

static void discard(struct offload_task *offload) {
    struct handler *h = CONTAINER_OF(offload, struct handler, offload);
    if (h->on_free)
        h->on_free(h);
    config_release(h->first_config);
    json_decref(h->json);
    arena_free(&h->arena);
    buf_free(&h->body);
    free(h);
}

static void end(struct handler *h) {
    if (h->on_end)
        h->on_end(h);
    if (h->exchange && (h->is_away || h->is_streaming))
        http_exchange_release(h->exchange);
    else if (h->exchange)
        answer(h);
    timer_stop(h->worker->loop, &h->timer);
    task_cancel(&h->wake);
    task_cancel(&h->back);
    state_release(h->state);
    h->has_ended = true;
    if (h->work)
        offload_release(&h->offload);
    else
        discard(&h->offload);
}

static bool has_lost_key(const struct handler *h) {
    return h->stored_key.at && !key_index_has_id(h->state->auth.index, h->stored_key);
}

static bool is_suspended(const struct handler *h) {
    return h->own_tenant.at && auth_plan(&h->state->auth, h->own_tenant, SPAN_NONE).is_suspended;
}

static bool take_step(struct handler *h) {
    return h->step && !(h->is_streaming && (has_lost_key(h) || is_suspended(h))) && h->step(h);
}

/* The answer is still the reader's, so the error goes past it. */
static bool gives_up_reading(struct handler *h) {
    if (h->offload.kind != OFFLOAD_TASK_READS)
        return false;
    /* What a client has posted counts even if it does not wait for the answer. */
    if (http_exchange_is_gone(h->exchange))
        return h->read_until || !span_is(h->request->method, "POST");
    if (!h->read_until || clock_now() < h->read_until)
        return false;
    respond_error(h->worker, h->exchange,
                  api_error_of(CODE_OVERLOADED, SPAN("This took too long. Ask for less.")));
    h->exchange = NULL;
    return true;
}

static void run(struct task *task) {
    struct handler *h = CONTAINER_OF(task, struct handler, wake);
    if (h->is_away ? gives_up_reading(h) : !take_step(h))
        end(h);
    else if (h->read_until)
        timer_wake_by(h->worker->loop, &h->timer, h->read_until);
}

bool handler_hand_over(struct handler *h, handler_step *then) {
    if (h->arena.failed)
        return handler_out_of_memory(h);
    h->step = then;
    return h->is_away = true;
}

void handler_take_back(struct handler *h) {
    loop_post(h->worker->loop, &h->back);
}

static void come_back(struct task *task) {
    struct handler *h = CONTAINER_OF(task, struct handler, back);
    h->is_away = false;
    run(&h->wake);
}

static void work_away(struct offload_task *offload) {
    struct handler *h = CONTAINER_OF(offload, struct handler, offload);
    h->work(h);
}

static void read_away(struct offload_task *offload) {
    struct handler *h = CONTAINER_OF(offload, struct handler, offload);
    struct location location = location_of(h->first_config);
    struct database db;
    h->db = &db;
    const struct layout *layout = h->route->layout ? h->route->layout : &traces_layout;
    if (database_open(&db, &location, layout, h->route->use)) {
        db.is_unwanted = &h->has_ended;
        h->work(h);
    }
    database_close(&db);
    h->db = NULL;
    if (db.failed)
        handler_fail(h, "The stored data cannot be read: %s.", db.error.message);
    else if (memory_lacked() || (!h->is_refused && (h->body.failed || h->arena.failed)))
        handler_fail(h, "The answer does not fit in memory. Ask for less.");
}

static bool go_away(struct handler *h, enum offload_task_kind kind, handler_work *work,
                    handler_step *then) {
    h->offload.kind = kind;
    h->offload.work = kind == OFFLOAD_TASK_READS ? read_away : work_away;
    h->work = work;
    if (!handler_hand_over(h, then))
        return false;
    return h->is_away = offload_start(&h->offload, h->worker->loop, &h->back);
}

bool handler_offload(struct handler *h, handler_work *work, handler_step *then) {
    return go_away(h, OFFLOAD_TASK_COMPUTES, work, then);
}

bool handler_read(struct handler *h, handler_work *work, handler_step *then) {
    if (!h->first_config) {
        h->first_config = config_hold(h->worker->first_config);
        h->id = arena_copy(&h->arena, h->id);
        h->query = arena_copy(&h->arena, h->query);
    }
    return go_away(h, OFFLOAD_TASK_READS, work, then) ||
           handler_refuse(h, CODE_OVERLOADED, "Too many queries are waiting. Try again shortly.");
}

bool handler_read_within(struct handler *h, handler_work *work, int64_t most_ms) {
    h->read_until = clock_after_ms(clock_now(), most_ms);
    return handler_read(h, work, NULL);
}

static bool start_reading(struct handler *h) {
    return handler_read(h, h->route->read, NULL);
}

struct presented handler_identify(const struct worker *worker, const struct http_head *head) {
    struct presented presented = {.arena = arena_with_limit(ARENA_MAX)};
    presented.key = auth_identify(&worker->state->auth, head, &presented.arena);
    return presented;
}

void handler_start(const struct route *route, struct admin *admin, struct worker *worker,
                   struct http_exchange *exchange, struct span id, struct presented *presented) {
    const struct http_request *request = http_exchange_request(exchange);
    const struct config *config = worker->state->config;
    struct handler *h = calloc(1, MAX(route->size, sizeof *h));
    if (!h) {
        respond_error(worker, exchange, api_error_of(CODE_OVERLOADED, SPAN(OUT_OF_MEMORY)));
        return;
    }
    bool is_link = route_takes_link(route, request);
    *h = (struct handler){.route = route,
                          .admin = admin,
                          .worker = worker,
                          .exchange = exchange,
                          .request = request,
                          .state = state_hold(worker->state),
                          .config = config,
                          .key = is_link ? NULL : presented->key,
                          .is_link = is_link,
                          .id = id,
                          .query = request->query,
                          .arena = presented->arena,
                          .status = 200,
                          .headers = JSON_HEADERS,
                          .body = buf_with_limit(BODY_MAX),
                          .step = route->read ? start_reading : route->serve,
                          .wake.run = run,
                          .timer.wake = &h->wake,
                          .back.run = come_back,
                          .offload.discard = discard};
    h->stored_key = auth_stored_id(h->key);
    h->own_tenant = span_of(h->key ? h->key->tenant : NULL);
    presented->arena = (struct arena){0};
    http_exchange_watch(exchange, &h->wake);
    run(&h->wake);
}

enum link_check handler_check_link(struct handler *h, struct signed_link *link) {
    char tenant[IDENTIFIER_MAX];
    struct span query = span_after(h->query, strlen("token="));
    enum link_check check =
        signed_link_check(commons_secret(h->state->commons), span_cut(&query, '&'),
                          clock_unix_us() / 1000000, link, tenant);
    if (check != LINK_GOOD) {
        link->tenant = SPAN_NONE;
        return check;
    }
    h->own_tenant = link->tenant = arena_copy(&h->arena, link->tenant);
    h->stored_key = arena_copy(&h->arena, link->key);
    if (h->arena.failed)
        return LINK_FORGED;
    if (has_lost_key(h))
        return LINK_EXPIRED;
    if (is_suspended(h))
        handler_refuse(h, CODE_FORBIDDEN, SUSPENDED_MESSAGE, SPAN_ARG(link->tenant));
    return h->is_refused ? LINK_EXPIRED : LINK_GOOD;
}
