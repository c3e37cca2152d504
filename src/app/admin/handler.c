#include "app/admin/handler.h"

#include <stdlib.h>

#include "app/admin/query.h"
#include "call/auth.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"
#include "lib/net/io/offload.h"
#include "services/store/period.h"

#define BODY_MAX (32 * MIB)
#define ARENA_MAX (64 * MIB)

struct asking {
    struct inquiry inquiry;
    struct offload_task offload;
    struct task task;
    inquiry_work *work;
    struct worker *worker;
    struct http_exchange *exchange;
    const struct config *first_config;
    _Atomic bool is_over; /* so work that still goes on is for a client who has left */
};

bool inquiry_refuse(struct inquiry *inquiry, enum code code, const char *format, ...) {
    if (inquiry->is_refused)
        return false;
    va_list arguments;
    va_start(arguments, format);
    error_vformat(&inquiry->reason, format, arguments);
    va_end(arguments);
    inquiry->is_refused = true;
    inquiry->code = code;
    return false;
}

static const char *decode(struct inquiry *inquiry, struct span name, struct span encoded) {
    struct buf text = buf_with_limit(KIB);
    bool is_plain = encoded.len && query_decode_name(encoded, true, &text);
    const char *value = is_plain ? arena_copy(&inquiry->arena, buf_span(&text)).at : NULL;
    buf_free(&text);
    if (encoded.len && !is_plain)
        inquiry_refuse(inquiry, CODE_INVALID_REQUEST,
                       "The parameter %.*s must be UTF-8 text of at most %d bytes, without control "
                       "characters.",
                       SPAN_ARG(name), IDENTIFIER_MAX);
    return value;
}

bool inquiry_expect(struct inquiry *inquiry, const char *const *names, size_t count) {
    for (struct span rest = inquiry->query; rest.len;) {
        struct span value = span_cut(&rest, '&'), name = span_cut(&value, '=');
        if (name.len == 0 || span_index(name, names, count) != NONE) {
            decode(inquiry, name, value);
            continue;
        }
        struct spelling spelling = {.word = name};
        for (size_t i = 0; i < count; i++)
            spelling_offer(&spelling, names[i]);
        return inquiry_refuse(inquiry, CODE_INVALID_REQUEST, "The parameter %.*s is unknown%s%s%s",
                              SPAN_ARG(text_clip(name, 80)),
                              spelling.best ? "; did you mean " : ". Remove it.",
                              spelling.best ? spelling.best : "", spelling.best ? "?" : "");
    }
    return !inquiry->is_refused;
}

const char *inquiry_parameter(struct inquiry *inquiry, const char *name) {
    for (struct span rest = inquiry->query; rest.len;) {
        struct span value = span_cut(&rest, '&');
        if (span_is(span_cut(&value, '='), name))
            return decode(inquiry, span_of(name), value);
    }
    return NULL;
}

bool inquiry_period(struct inquiry *inquiry, int64_t default_length_us, struct period *period) {
    struct period_words words = {inquiry_parameter(inquiry, "since"),
                                 inquiry_parameter(inquiry, "from"),
                                 inquiry_parameter(inquiry, "to"), ""};
    struct error error;
    if (!period_choose(&words, default_length_us, period, &error))
        return inquiry_refuse(inquiry, CODE_INVALID_REQUEST, "%s.", error.message);
    return !inquiry->is_refused;
}

static void do_work(struct offload_task *offload) {
    struct asking *asking = CONTAINER_OF(offload, struct asking, offload);
    struct inquiry *inquiry = &asking->inquiry;
    struct location location = location_of(asking->first_config);
    if (database_open(&inquiry->db, &location, &traces_layout, DATABASE_READ)) {
        inquiry->db.is_unwanted = &asking->is_over;
        asking->work(inquiry);
    }
    database_close(&inquiry->db);
    if (inquiry->db.failed) {
        inquiry->is_refused = false; /* "not found" may only be what the failure looked like */
        inquiry_refuse(inquiry, CODE_OVERLOADED, "The stored data cannot be read: %s.",
                       inquiry->db.error.message);
    } else if (inquiry->body.failed || inquiry->arena.failed || memory_lacked()) {
        inquiry->is_refused &= !memory_lacked();
        inquiry_refuse(inquiry, CODE_OVERLOADED,
                       "The answer does not fit in memory. Ask for less.");
    }
}

static void discard(struct offload_task *offload) {
    struct asking *asking = CONTAINER_OF(offload, struct asking, offload);
    config_release(asking->inquiry.config);
    config_release(asking->first_config);
    arena_free(&asking->inquiry.arena);
    buf_free(&asking->inquiry.body);
    free(asking);
}

static void conclude(struct task *task) {
    struct asking *asking = CONTAINER_OF(task, struct asking, task);
    const struct inquiry *inquiry = &asking->inquiry;
    if (http_exchange_is_gone(asking->exchange))
        http_exchange_release(asking->exchange);
    else if (!asking->offload.done)
        return;
    else if (inquiry->is_refused)
        respond_error(asking->worker, asking->exchange,
                      api_error_of(inquiry->code, span_of(inquiry->reason.message)));
    else
        respond_whole(asking->worker, asking->exchange, 200, span_of(inquiry->headers),
                      buf_span(&inquiry->body));
    asking->is_over = true;
    task_cancel(task);
    offload_release(&asking->offload);
}

void inquiry_start(struct worker *worker, struct http_exchange *exchange, inquiry_work *work,
                   struct span subject) {
    const struct http_request *request = http_exchange_request(exchange);
    struct asking *asking = calloc(1, sizeof *asking);
    if (asking) {
        *asking = (struct asking){
            .inquiry = {.config = config_hold(worker->state->config),
                        .arena = arena_with_limit(ARENA_MAX),
                        .body = buf_with_limit(BODY_MAX),
                        .headers = "content-type: application/json\r\ncache-control: no-store\r\n"},
            .offload = {.kind = OFFLOAD_TASK_READS, .work = do_work, .discard = discard},
            .task.run = conclude,
            .work = work,
            .worker = worker,
            .exchange = exchange,
            .first_config = config_hold(worker->first_config)};
        struct inquiry *inquiry = &asking->inquiry;
        inquiry->path = arena_copy(&inquiry->arena, request->path);
        inquiry->query = arena_copy(&inquiry->arena, request->query);
        inquiry->subject = arena_copy(&inquiry->arena, subject);
        if (!inquiry->arena.failed &&
            offload_start(&asking->offload, worker->loop, &asking->task)) {
            http_exchange_watch(exchange, &asking->task);
            return;
        }
        discard(&asking->offload);
    }
    respond_error(
        worker, exchange,
        api_error_of(CODE_OVERLOADED, SPAN("Too many queries are waiting. Try again shortly.")));
}
