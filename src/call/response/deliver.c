#include "call/response/deliver.h"

#include "call/kept_items.h"
#include "call/respond.h"
#include "call/response/limit_headers.h"
#include "call/stages/stage.h"
#include "core/trace/request_id.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

/* Well under the minute after which load balancers drop a silent connection. */
enum { KEEP_ALIVE_MS = 15000 };

static struct response *own(const struct call *call) {
    return OWN(call, response);
}

/* Percent-encoded beyond ASCII, as clients disagree on what such bytes in a header mean. */
ALWAYS_INLINE void add_name_header(struct buf *headers, const char *header, struct span name) {
    if (!name.len)
        return;
    buf_add_text(headers, header);
    buf_add(headers, SPAN(": "));
    text_add_percent_encoded(headers, name, "");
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

static void add_degraded(struct buf *headers, unsigned degraded) {
    const char *separator = "x-pacer-degraded: ";
    for (int how = 0; how < DEGRADATION_COUNT; how++) {
        if (degraded & DEGRADED_BIT(how)) {
            buf_printf(headers, "%s%s", separator, degradation_names[how]);
            separator = ",";
        }
    }
    if (degraded)
        buf_add(headers, SPAN("\r\n"));
}

/* What is known only once an answer has begun, or the call has failed. */
static void add_outcome(struct buf *headers, const struct call *call) {
    struct answer_labels labels = call_labels(call);
    add_name_header(headers, "x-pacer-model", labels.model);
    buf_add(headers, SPAN("x-pacer-attempts: "));
    buf_add_int(headers, (int64_t)(call->records.count - call->records.subrequests));
    buf_add(headers, SPAN("\r\n"));
    add_name_header(headers, "x-pacer-cache", span_of(cache_result_names[labels.cache]));
    add_degraded(headers, labels.degraded);
    add_name_header(headers, "x-pacer-run", call->run.id);
    add_name_header(headers, "x-pacer-run-limit", call->run.limit);
    if (labels.trimmed_tokens != NONE)
        buf_printf(headers, "x-pacer-trimmed-tokens: %lld\r\n", (long long)labels.trimmed_tokens);
    add_name_header(headers, "x-pacer-context-dropped", labels.context_dropped);
    limit_headers_add(headers, call,
                      call_answering_attempt(call) ? buf_span(&call->attempt->headers) : SPAN_NONE);
    add_server_timing(headers, call);
}

static struct buf *start_head(const struct call *call, int status, struct span content_type) {
    char id[REQUEST_ID_TEXT_SIZE];
    struct buf *headers = respond_start_headers(call->worker, request_id_format(call->id, id),
                                                call->caller.cors_origin);
    http_add_header(headers, SPAN("content-type"), content_type);
    add_name_header(headers, "x-pacer-rules", call->rules.names);
    if (!call->response.head_went_early)
        add_outcome(headers, call);
    own(call)->status = status;
    return headers;
}

static struct span type_or(struct span reported, const char *expected) {
    return span_starts_nocase(reported, expected) ? reported : span_of(expected);
}

static void show_stages(const struct call *call, struct span bytes) {
    run_read_answer(call, bytes);
    idempotency_read_answer(call, bytes);
    if (call->request.item_owner)
        kept_items_read_answer(call, call->request.item_owner, bytes);
}

static void close_accounts(const struct call *call) {
    if (call->attempt)
        record_close(call->attempt);
    reservation_settle(call);
    run_settle(call);
    idempotency_settle(call);
}

static void write_whole(const struct call *call, struct span content_type, struct span body) {
    show_stages(call, body);
    close_accounts(call);
    struct buf *headers = start_head(call, 200, type_or(content_type, "application/json"));
    own(call)->content_sent = true;
    http_respond(call->exchange, 200, buf_span(headers), body);
}

static void write_stream(const struct call *call, struct span bytes, bool last) {
    if (call->response.status != NONE) {
        http_stream_write(call->exchange, bytes, last);
        return;
    }
    struct span reported = call->attempt ? call->attempt->content_type : SPAN_NONE;
    struct buf *headers = start_head(call, 200, type_or(reported, "text/event-stream"));
    buf_add(headers, SPAN("cache-control: no-cache\r\nx-accel-buffering: no\r\n"));
    http_stream_start(call->exchange, 200, buf_span(headers), bytes, last);
}

static void write_comment(const struct call *call, struct span comment) {
    own(call)->head_went_early |= call->response.status == NONE;
    own(call)->wrote_at = clock_now();
    write_stream(call, comment, false);
}

static const char *usual_wording(const char *stage) {
    static const char *const wordings[][2] = {{"queued", "Waiting in line."},
                                              {"waiting", "Waiting for the model."},
                                              {"retrying", "Trying again."},
                                              {"switching", "Switching to another model."},
                                              {"degraded", "Answering in a reduced way."}};
    for (size_t i = 0; i < COUNT(wordings); i++)
        if (strcmp(stage, wordings[i][0]) == 0)
            return wordings[i][1];
    return "Done.";
}

static void add_headers_member(struct buf *event, struct span lines) {
    const char *separator = ",\"headers\":{";
    for (; lines.len; separator = ",") {
        struct span value = span_cut(&lines, '\n');
        buf_add_text(event, separator);
        jwrite_string(event, span_cut(&value, ':'));
        buf_add_char(event, ':');
        jwrite_string(event, span_trim(value));
    }
    buf_add_char(event, '}');
}

/* `message` is NULL for the workflow's own wording, or the usual one. */
static void write_status(const struct call *call, const char *stage, const char *message,
                         int64_t position, struct span outcome) {
    message = message ? message : budget_message(call->budget, span_of(stage));
    struct buf event = buf_with_limit(MIB);
    buf_printf(&event, ": pacer {\"type\":\"status\",\"stage\":\"%s\",\"message\":", stage);
    jwrite_string(&event, span_of(message ? message : usual_wording(stage)));
    if (position)
        buf_printf(&event, ",\"position\":%lld", (long long)position);
    if (outcome.len)
        add_headers_member(&event, outcome);
    buf_add_text(&event, "}\n\n");
    if (!event.failed)
        write_comment(call, buf_span(&event));
    buf_free(&event);
}

void deliver_status(const struct call *call, const char *stage) {
    if (call->caller.wants_status && call->request.facts.stream)
        write_status(call, stage, NULL, 0, SPAN_NONE);
}

void deliver_app_status(const struct call *call, const char *message) {
    if (call->caller.wants_status && call->request.facts.stream &&
        !http_exchange_backlog(call->exchange))
        write_status(call, "app", message, 0, SPAN_NONE);
}

void deliver_queued(const struct call *call, int64_t position) {
    if (call->request.facts.stream)
        write_status(call, "queued", NULL, position, SPAN_NONE);
}

/* It repeats the head's lines, for a client that asked for statuses or had its head too early. */
static bool owes_done_status(const struct call *call) {
    return call->response.head_went_early || call->caller.wants_status;
}

static void write_done_status(const struct call *call) {
    struct buf *outcome = &call->worker->headers;
    buf_clear(outcome);
    add_outcome(outcome, call);
    write_status(call, "done", NULL, 0, buf_span(outcome));
}

int64_t deliver_keep_alive(const struct call *call, int64_t now) {
    if (!call->request.facts.stream || call->response.answered_at ||
        http_exchange_backlog(call->exchange))
        return NEVER;
    int64_t due = clock_after_ms(MAX(call->response.wrote_at, call->relay.wrote_at), KEEP_ALIVE_MS);
    if (now < due)
        return due;
    write_comment(call, SPAN(": keep-alive\n\n"));
    return clock_after_ms(call->response.wrote_at, KEEP_ALIVE_MS);
}

void deliver_events(const struct call *call, struct span events) {
    show_stages(call, events);
    write_stream(call, events, false);
    if (call->attempt->headers.data && !owes_done_status(call))
        buf_free(&call->attempt->headers);
    own(call)->content_sent = call->attempt->meter.chunks > 0;
}

/* The last event starts at `ending_at`, and the `done` status goes before it. */
static void write_last_events(const struct call *call, struct span events, size_t ending_at) {
    show_stages(call, events);
    close_accounts(call);
    if (owes_done_status(call)) { /* clients stop reading at the last event */
        write_stream(call, span_head(events, ending_at), false);
        write_done_status(call);
        events = span_after(events, ending_at);
    }
    write_stream(call, events, true);
}

void deliver_answer(const struct call *call, struct span whole) {
    struct attempt *attempt = call->attempt;
    own(call)->answered_at = attempt->ended_at;
    own(call)->content_sent = attempt->meter.chunks > 0;
    if (call->request.facts.stream)
        write_last_events(call, buf_span(attempt_sink(attempt)), attempt->pipeline.ending_at);
    else
        write_whole(call, attempt->content_type, whole);
}

void deliver_ready_answer(const struct call *call, struct span answer, struct answer_labels labels,
                          int64_t now) {
    struct response *response = own(call);
    struct answer_labels *kept = arena_alloc(call->arena, sizeof *kept);
    if (!kept) {
        call_lack_memory(call);
        deliver_failure(call);
        return;
    }
    if (labels.degraded & DEGRADED_STAND_IN) {
        labels.degraded &= ~call->attempts.degraded;
        call_end_as(call, CALL_OK);
        deliver_status(call, "degraded");
    }
    *kept = labels;
    response->labels = kept;
    response->is_ready = response->content_sent = true;
    response->answered_at = now;
    if (!call->request.facts.stream) {
        write_whole(call, SPAN_NONE, answer);
        return;
    }
    size_t ending_at = answer.len - MIN(answer.len, (size_t)2);
    while (ending_at && !span_ends(span_head(answer, ending_at), "\n\n"))
        ending_at--;
    write_last_events(call, answer, ending_at);
}

/* An SDK that repeats what pacer has given up on would multiply the load of an outage. */
static bool client_may_retry(const struct call *call) {
    const struct upstream_error *error = &call->attempt->error;
    return !error_class_is_permanent(error->class) && !error->forbids_retry &&
           call->records.count == call->records.subrequests + 1 &&
           !call->attempts.dispatch.out_of_retry_budget && !attempt_may_have_acted(call->attempt);
}

/* A failure that another model might have made good says why that was not asked. */
static bool tells_of_others(const struct call *call) {
    struct span passed_over = call->plan.passed_over;
    return call->attempt ? passed_over.len && !call->ending.excluded_from_slo
                         : span_contains(passed_over, "; model ");
}

static struct span with_others(const struct call *call, struct span message) {
    struct buf text = buf_with_limit(8 * KIB);
    buf_printf(&text, "%.*s (Passed over: %.*s.)", SPAN_ARG(message),
               SPAN_ARG(call->plan.passed_over));
    struct span kept = text.failed ? SPAN_NONE : arena_copy(call->arena, buf_span(&text));
    buf_free(&text);
    return kept.at ? kept : message;
}

static void deliver_error_status(const struct call *call, const struct api_error *api_error) {
    const struct attempt *attempt = call->attempt;
    struct buf *out = &call->worker->output;
    bool verbatim = call->ending.passes_error_on && !attempt->in_events &&
                    attempt->api == call->api && !tells_of_others(call);
    struct span type = verbatim ? attempt->content_type : SPAN_NONE;
    struct buf *headers =
        start_head(call, api_error->status, type.len ? type : SPAN("application/json"));
    if (!call->ending.passes_error_on)
        respond_add_retry_advice(headers, api_error);
    else if (!client_may_retry(call))
        buf_add_text(headers, "x-should-retry: false\r\n");
    char id[REQUEST_ID_TEXT_SIZE];
    if (!verbatim)
        api_error_write_body(out, call->api, api_error, request_id_format(call->id, id));
    if (!out->failed) /* else the connection is cut, so that no client takes half an error */
        http_respond(call->exchange, api_error->status, buf_span(headers),
                     buf_span(verbatim ? &attempt->held : out));
}

void deliver_failure(const struct call *call) {
    close_accounts(call);
    struct buf *out = &call->worker->output;
    struct api_error api_error = call->ending.error;
    const char *wording =
        call->ending.passes_error_on ? NULL : budget_message(call->budget, api_error.code);
    if (wording)
        api_error.message = span_of(wording);
    else if (tells_of_others(call))
        api_error.message = with_others(call, api_error.message);
    buf_clear(out);
    if (call->response.status == NONE) {
        deliver_error_status(call, &api_error);
        return;
    }
    int64_t sequence = call->relay.committed ? pipeline_sequence(call->attempt) : NONE;
    api_error_write_frame(out, call->api, &api_error, sequence + 1);
    if (!out->failed) /* else the connection is cut, which no client takes for a whole answer */
        write_last_events(call, buf_span(out), 0);
}
