#include "features/jobs/item_attempt.h"

#include <stdlib.h>

#include "call/gateway.h"
#include "core/api/api_error.h"
#include "core/api/tool_calls.h"
#include "features/jobs/manifest.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"
#include "lib/json/edit.h"
#include "lib/json/write.h"

void flight_release(struct flight *flight) {
    if (atomic_fetch_sub(&flight->references, 1) > 1)
        return;
    struct buf *bufs[] = {&flight->custom_id, &flight->head,       &flight->body,
                          &flight->answer,    &flight->tool_calls, &flight->local.body};
    for (size_t i = 0; i < COUNT(bufs); i++)
        buf_free(bufs[i]);
    free(flight);
}

static int add_unknown_outcome(struct buf *answer, enum route route) {
    struct refusal refusal = refusal_of(
        CODE_OUTCOME_UNKNOWN,
        SPAN("pacer stopped while this item was under way. It has tools that the provider runs, so "
             "it was not sent again. Check whether it took effect before you submit it anew."));
    refusal_write_body(answer, route, &refusal, SPAN_NONE);
    return refusal.status;
}

int flight_add_unknown_outcome(struct buf *answer, struct span target) {
    return add_unknown_outcome(answer, (enum route)MAX(manifest_route_of(target), 0));
}

/* In valid JSON a line break can only be white space. */
static void add_on_one_line(struct buf *out, struct span json) {
    while (json.len) {
        struct span line = span_cut(&json, '\n');
        while (line.len)
            buf_add(out, span_cut(&line, '\r'));
    }
}

/* A request offers "computer_use_preview", and its answer has a "computer_call". */
static bool needs_approval(struct asked_tool tool, const struct name_list *named) {
    for (size_t i = 0; tool.kind.len && i < named->count; i++)
        if (span_equal(span_head(span_of(named->names[i]), tool.kind.len), tool.kind))
            return true;
    return !jnode_has_type(tool.name, J_STRING) ||
           jnode_index(tool.name, named->names, named->count) != NONE;
}

static void note_tool(void *context, struct asked_tool tool) {
    struct flight *flight = context;
    const struct approval *approval = &flight->item.approval;
    if (needs_approval(tool, &approval->tools))
        flight->approval_ms = approval->expires_ms;
    buf_add_text(&flight->tool_calls, flight->tool_calls.len ? ",{\"name\":" : "{\"name\":");
    add_on_one_line(&flight->tool_calls, tool.name ? jnode_raw(tool.name) : SPAN("null"));
    buf_add_text(&flight->tool_calls, ",\"arguments\":");
    add_on_one_line(&flight->tool_calls, tool.arguments ? jnode_raw(tool.arguments) : SPAN("null"));
    buf_add_char(&flight->tool_calls, '}');
}

static void take_answer(struct flight *flight) {
    struct jdoc *doc = &flight->outpost.worker->reply_doc;
    struct span body = buf_span(&flight->local.body);
    const struct jnode *json = text_is_utf8(body) ? jdoc_scan(doc, body) : NULL;
    const struct approval *approval = &flight->item.approval;
    if (json)
        add_on_one_line(&flight->answer, jnode_raw(json));
    else
        jwrite_string(&flight->answer, body);
    if (approval->is_required && flight->local.status == 200) {
        /* What cannot be read may call anything. */
        if (!approval->tools.count || !json || tool_calls_may_follow(json))
            flight->approval_ms = approval->expires_ms;
        tool_calls_visit(flight->route, json, note_tool, flight);
    }
    if (flight->approval_ms == NONE)
        buf_free(&flight->tool_calls);
    bool was_never_a_call = flight->local.status == 503 && flight->item.request_id <= 0;
    if (!flight->local.body.failed && !flight->answer.failed && !flight->tool_calls.failed &&
        !memory_lacked() && !was_never_a_call)
        flight->status = flight->local.status;
    jdoc_trim(doc);
}

static void go_back(struct flight *flight) {
    if (flight->local.status)
        take_answer(flight);
    if (!flight->status && flight->item.may_have_acted) {
        buf_free(&flight->answer);
        flight->status = add_unknown_outcome(&flight->answer, flight->route);
        flight->approval_ms = NONE;
        JOB_SET(flight->item.error_code, span_of(code_name(CODE_OUTCOME_UNKNOWN)));
    }
    buf_free(&flight->local.body);
    config_release(flight->item.config);
    task_cancel(&flight->wake);
    loop_send(flight->office->loop, &flight->land);
}

static void wake(struct task *task) {
    struct flight *flight = CONTAINER_OF(task, struct flight, wake);
    struct http_exchange *exchange = flight->local.exchange;
    if (!exchange)
        go_back(flight);
    else if (http_exchange_is_draining(exchange) && !flight->item.was_sent &&
             !http_exchange_is_gone(exchange))
        http_exchange_abort(exchange); /* it can wait on disk as well as in a queue */
}

/* A result is one body. */
static void ask_for_no_stream(struct flight *flight) {
    static const char *const members[] = {"stream", "stream_options"};
    struct jdoc doc = {.max_depth = CONFIG_JSON_DEPTH_MAX, .skip_array_numbers = true};
    const struct jnode *json = jdoc_scan(&doc, buf_span(&flight->body));
    struct buf edited = buf_with_limit(flight->body.len);
    struct span parts[JEDIT_PARTS_MAX];
    struct jedit edit;
    jedit_init(&edit, buf_span(&flight->body), KIB);
    if (json)
        jedit_remove(&edit, json, members, COUNT(members));
    size_t count = json ? jedit_finish(&edit, parts) : 0;
    for (size_t i = 0; i < count; i++)
        buf_add(&edited, parts[i]);
    edited.failed |= count == 0;
    jedit_free(&edit);
    jdoc_free(&doc);
    buf_free(&flight->body);
    flight->body = edited;
}

static void start(struct task *task) {
    struct flight *flight = CONTAINER_OF(task, struct flight, start);
    struct worker *worker = flight->outpost.worker;
    if (flight->traits & TRAIT_STREAMS)
        ask_for_no_stream(flight);
    flight->local = (struct http_local){.origin = &flight->item,
                                        .wake = &flight->wake,
                                        .body = buf_with_limit(worker->output.limit)};
    flight->answer = flight->tool_calls = buf_with_limit(8 * worker->output.limit);
    bool opened =
        !flight->body.failed &&
        http_server_open_local(flight->outpost.http, &flight->head, &flight->body, &flight->local);
    buf_free(&flight->head);
    if (opened)
        gateway_start_call(worker, flight->local.exchange, flight->route, false);
    else
        go_back(flight);
}

static void recall(struct task *task) {
    struct flight *flight = CONTAINER_OF(task, struct flight, recall);
    if (flight->local.exchange)
        http_exchange_abort(flight->local.exchange);
    flight_release(flight);
}

static void land(struct task *task) {
    struct flight *flight = CONTAINER_OF(task, struct flight, land);
    flight->stage = FLIGHT_LANDED;
    flight->office->landed_count++;
    loop_post(flight->office->loop, &flight->office->turn);
}

/* A bound key cannot set these. */
static bool may_be_bound(struct span head) {
    return !span_contains(head, "\nx-pacer-tier:") && !span_contains(head, "\nx-pacer-role:") &&
           !span_contains(head, "\nx-pacer-risk:");
}

struct flight *flight_new(struct office *office, const struct job *job, struct span head,
                          const struct job_request *request) {
    struct flight *flight = malloc(sizeof *flight);
    if (!flight)
        return NULL;
    *flight = (struct flight){.office = office,
                              .outpost = *office_next_outpost(office),
                              .bytes = request->body.len + head.len,
                              .sent_us = office->now_us,
                              .request_bytes = job_request_bytes(request),
                              .traits = request->traits,
                              .custom_id = buf_with_limit(request->custom_id.len),
                              .route = (enum route)MAX(manifest_route_of(request->target), 0),
                              .head = buf_with_limit(head.len + request->target.len + KIB),
                              .body = buf_with_limit(request->body.len),
                              .approval_ms = NONE,
                              .references = 1,
                              .start.run = start,
                              .wake.run = wake,
                              .recall.run = recall,
                              .land.run = land};
    JOB_SET(flight->job, span_of(job->id));
    JOB_SET(flight->key, span_of(job->key));
    flight->item =
        (struct item){.job = span_of(flight->job),
                      .key = span_of(flight->key),
                      .is_bound = job->is_bound == NONE ? may_be_bound(head) : job->is_bound,
                      .outlives_key = job->outlives_key,
                      .names_model = request->traits & TRAIT_NAMES_MODEL,
                      .settings = job->settings,
                      .setback = SETBACK_NONE};
    buf_add(&flight->custom_id, request->custom_id);
    buf_printf(&flight->head, "POST %.*s HTTP/1.1\r\nhost: localhost\r\n%.*s\r\n",
               SPAN_ARG(request->target), SPAN_ARG(head));
    buf_add(&flight->body, request->body);
    if (!flight->custom_id.failed && !flight->head.failed && !flight->body.failed)
        return flight;
    flight_release(flight);
    return NULL;
}

void flight_send(struct flight *flight) {
    flight->stage = FLIGHT_OUT;
    loop_send(flight->outpost.worker->loop, &flight->start);
}

void flight_recall(struct flight *flight) {
    if (flight->was_recalled || flight->stage != FLIGHT_OUT)
        return;
    flight->was_recalled = true;
    flight->references++;
    loop_send(flight->outpost.worker->loop, &flight->recall);
}
