#include "gateway/call.h"
#include "gateway/door.h"
#include "trace/request_id.h"

/* Percent-encoded beyond ASCII, as clients disagree on what such bytes in a header mean. */
static void add_name_header(struct buf *headers, const char *header, struct span name) {
    buf_add_text(headers, header);
    buf_add(headers, SPAN(": "));
    while (name.len) {
        size_t plain = 0;
        while (plain < name.len && name.at[plain] >= ' ' && name.at[plain] <= '~')
            plain++;
        buf_add(headers, span_head(name, plain));
        if (plain < name.len)
            buf_printf(headers, "%%%02X", (unsigned char)name.at[plain]);
        name = span_after(name, plain + 1);
    }
    buf_add(headers, SPAN("\r\n"));
}

static void add_server_timing(struct buf *headers, const struct call *call) {
    int64_t stage_us[STAGE_COUNT];
    settle_stages(call, clock_now(), stage_us);
    const char *separator = "server-timing: ";
    for (int stage = 0; stage < STAGE_DELIVER; stage++) {
        if (stage_us[stage] == NONE)
            continue;
        buf_add_text(headers, separator);
        buf_add_text(headers, stage_names[stage]);
        buf_add(headers, SPAN(";dur="));
        buf_add_thousandths(headers, stage_us[stage]);
        separator = ", ";
    }
    buf_add(headers, SPAN("\r\n"));
}

static struct buf *start_head(struct call *call, int status, struct span content_type) {
    char id[REQUEST_ID_TEXT_SIZE];
    struct buf *headers =
        door_start_headers(call->worker, request_id_format(call->trace.id, id), call->cors_origin);
    struct attempt *attempt = call->attempt;
    http_add_header(headers, SPAN("content-type"), content_type);
    if (attempt) {
        struct span model = call_model_name(call, attempt->model);
        if (model.at)
            add_name_header(headers, "x-pacer-model", model);
        buf_add(headers, buf_span(&attempt->headers));
        buf_free(&attempt->headers);
    }
    buf_add(headers, SPAN("x-pacer-cache: off\r\nx-pacer-attempts: "));
    buf_add_int(headers, attempt != NULL);
    buf_add(headers, SPAN("\r\n"));
    add_server_timing(headers, call);
    call->head_sent = true;
    call->trace.http_status = status;
    return headers;
}

static struct span type_or(struct span reported, const char *expected) {
    return span_starts_nocase(reported, expected) ? reported : span_of(expected);
}

void deliver_whole(struct call *call, struct attempt *attempt) {
    struct buf *headers = start_head(call, 200, type_or(attempt->content_type, "application/json"));
    call->trace.content_sent = true;
    http_respond(call->exchange, 200, buf_span(headers), buf_span(&attempt->held));
}

void deliver_events(struct call *call, struct span events, bool last) {
    if (call->head_sent) {
        http_stream_write(call->exchange, events, last);
        return;
    }
    struct buf *headers =
        start_head(call, 200, type_or(call->attempt->content_type, "text/event-stream"));
    buf_add(headers, SPAN("cache-control: no-cache\r\nx-accel-buffering: no\r\n"));
    http_stream_start(call->exchange, 200, buf_span(headers), events, last);
}

static void deliver_error_status(struct call *call, struct buf *out) {
    const struct attempt *attempt = call->attempt;
    const struct refusal *refusal = &call->refusal;
    bool verbatim = call->passes_error_on && !attempt->in_events;
    struct buf *headers = start_head(
        call, refusal->status,
        verbatim && attempt->content_type.len ? attempt->content_type : SPAN("application/json"));
    if (!call->passes_error_on)
        door_add_retry_advice(headers, refusal);
    else if (error_class_is_permanent(attempt->error.class) || attempt->error.forbids_retry)
        buf_add_text(headers, "x-should-retry: false\r\n");
    char id[REQUEST_ID_TEXT_SIZE];
    if (!verbatim)
        refusal_write_body(out, call->route, refusal, request_id_format(call->trace.id, id));
    http_respond(call->exchange, refusal->status, buf_span(headers),
                 buf_span(verbatim ? &attempt->held : out));
}

void deliver_failure(struct call *call) {
    struct buf *out = &call->worker->output;
    buf_clear(out);
    if (!call->head_sent) {
        deliver_error_status(call, out);
        return;
    }
    refusal_write_frame(out, call->route, &call->refusal, call->attempt->reply.sequence + 1);
    if (!out->failed) /* else the connection is cut, which no client takes for a whole answer */
        http_stream_write(call->exchange, buf_span(out), true);
}
