#include "features/jobs/attempt.h"

#include <stdlib.h>

#include "call/gateway.h"
#include "core/api/api_error.h"
#include "core/api/tool_calls.h"
#include "features/jobs/manifest.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"
#include "lib/json/edit.h"
#include "lib/json/write.h"

void item_attempt_release(struct item_attempt *attempt) {
    if (atomic_fetch_sub(&attempt->references, 1) > 1)
        return;
    struct buf *bufs[] = {&attempt->custom_id, &attempt->head,       &attempt->body,
                          &attempt->answer,    &attempt->tool_calls, &attempt->local.body};
    for (size_t i = 0; i < COUNT(bufs); i++)
        buf_free(bufs[i]);
    free(attempt);
}

static int add_unknown_outcome(struct buf *answer, enum api api) {
    struct api_error api_error = api_error_of(
        CODE_OUTCOME_UNKNOWN,
        SPAN("pacer stopped while this item was under way. It has tools that the provider runs, so "
             "it was not sent again. Check whether it took effect before you submit it anew."));
    api_error_write_body(answer, api, &api_error, SPAN_NONE);
    return api_error.status;
}

int item_attempt_add_unknown_outcome(struct buf *answer, struct span target) {
    return add_unknown_outcome(answer, (enum api)MAX(manifest_api_of(target), 0));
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
    struct item_attempt *attempt = context;
    const struct approval *approval = &attempt->item.approval;
    if (needs_approval(tool, &approval->tools))
        attempt->approval_ms = approval->expires_ms;
    buf_add_text(&attempt->tool_calls, attempt->tool_calls.len ? ",{\"name\":" : "{\"name\":");
    add_on_one_line(&attempt->tool_calls, tool.name ? jnode_raw(tool.name) : SPAN("null"));
    buf_add_text(&attempt->tool_calls, ",\"arguments\":");
    add_on_one_line(&attempt->tool_calls,
                    tool.arguments ? jnode_raw(tool.arguments) : SPAN("null"));
    buf_add_char(&attempt->tool_calls, '}');
}

static void take_answer(struct item_attempt *attempt) {
    struct jdoc *doc = &attempt->host.worker->reply_doc;
    struct span body = buf_span(&attempt->local.body);
    const struct jnode *json = text_is_utf8(body) ? jdoc_scan(doc, body) : NULL;
    const struct approval *approval = &attempt->item.approval;
    if (json)
        add_on_one_line(&attempt->answer, jnode_raw(json));
    else
        jwrite_string(&attempt->answer, body);
    if (approval->is_required && attempt->local.status == 200) {
        /* What cannot be read may call anything. */
        if (!approval->tools.count || !json || tool_calls_may_follow(json))
            attempt->approval_ms = approval->expires_ms;
        tool_calls_visit(attempt->api, json, note_tool, attempt);
    }
    if (attempt->approval_ms == NONE)
        buf_free(&attempt->tool_calls);
    bool was_never_a_call = attempt->local.status == 503 && attempt->item.request_id <= 0;
    if (!attempt->local.body.failed && !attempt->answer.failed && !attempt->tool_calls.failed &&
        !memory_lacked() && !was_never_a_call)
        attempt->status = attempt->local.status;
    jdoc_trim(doc);
}

static void hand_back(struct item_attempt *attempt) {
    if (attempt->local.status)
        take_answer(attempt);
    if (!attempt->status && attempt->item.may_have_acted) {
        buf_free(&attempt->answer);
        attempt->status = add_unknown_outcome(&attempt->answer, attempt->api);
        attempt->approval_ms = NONE;
        JOB_SET(attempt->item.error_code, span_of(code_name(CODE_OUTCOME_UNKNOWN)));
    }
    buf_free(&attempt->local.body);
    config_release(attempt->item.config);
    task_cancel(&attempt->wake);
    loop_send(attempt->runner->loop, &attempt->on_end);
}

static void wake(struct task *task) {
    struct item_attempt *attempt = CONTAINER_OF(task, struct item_attempt, wake);
    struct http_exchange *exchange = attempt->local.exchange;
    if (!exchange)
        hand_back(attempt);
    else if (http_exchange_is_draining(exchange) &&
             (!attempt->item.was_sent || attempt->item.awaits_retry) &&
             !http_exchange_is_gone(exchange))
        http_exchange_abort(exchange); /* it can wait on disk as well as in a queue */
}

/* A result is one body. */
static void ask_for_no_stream(struct item_attempt *attempt) {
    static const char *const members[] = {"stream", "stream_options"};
    struct jdoc doc = {.max_depth = CONFIG_JSON_DEPTH_MAX, .skip_array_numbers = true};
    const struct jnode *json = jdoc_scan(&doc, buf_span(&attempt->body));
    struct buf edited = buf_with_limit(attempt->body.len);
    struct span parts[JEDIT_PARTS_MAX];
    struct jedit edit;
    jedit_init(&edit, buf_span(&attempt->body), KIB);
    if (json)
        jedit_remove(&edit, json, members, COUNT(members));
    size_t count = json ? jedit_finish(&edit, parts) : 0;
    for (size_t i = 0; i < count; i++)
        buf_add(&edited, parts[i]);
    edited.failed |= count == 0;
    jedit_free(&edit);
    jdoc_free(&doc);
    buf_free(&attempt->body);
    attempt->body = edited;
}

static void start(struct task *task) {
    struct item_attempt *attempt = CONTAINER_OF(task, struct item_attempt, start);
    struct worker *worker = attempt->host.worker;
    if (attempt->traits & TRAIT_STREAMS)
        ask_for_no_stream(attempt);
    attempt->local = (struct http_local){.origin = &attempt->item,
                                         .wake = &attempt->wake,
                                         .body = buf_with_limit(worker->output.limit)};
    attempt->answer = attempt->tool_calls = buf_with_limit(8 * worker->output.limit);
    bool opened =
        !attempt->body.failed &&
        http_server_open_local(attempt->host.http, &attempt->head, &attempt->body, &attempt->local);
    buf_free(&attempt->head);
    if (opened)
        gateway_start_call(worker, attempt->local.exchange, attempt->api, false);
    else
        hand_back(attempt);
}

static void cancel(struct task *task) {
    struct item_attempt *attempt = CONTAINER_OF(task, struct item_attempt, cancel);
    if (attempt->local.exchange)
        http_exchange_abort(attempt->local.exchange);
    item_attempt_release(attempt);
}

static void on_end(struct task *task) {
    struct item_attempt *attempt = CONTAINER_OF(task, struct item_attempt, on_end);
    attempt->stage = ATTEMPT_ENDED;
    attempt->runner->ended_count++;
    loop_post(attempt->runner->loop, &attempt->runner->turn);
}

/* A bound key cannot set these. */
static bool may_be_bound(struct span head) {
    return !span_contains(head, "\nx-pacer-tier:") && !span_contains(head, "\nx-pacer-role:") &&
           !span_contains(head, "\nx-pacer-risk:");
}

struct item_attempt *item_attempt_new(struct job_runner *runner, const struct job *job,
                                      struct span head, const struct job_request *request) {
    struct item_attempt *attempt = malloc(sizeof *attempt);
    if (!attempt)
        return NULL;
    *attempt =
        (struct item_attempt){.runner = runner,
                              .host = runner->hosts[runner->next_host++ % runner->host_count],
                              .bytes = request->body.len + head.len,
                              .is_of_batch = job->is_batch,
                              .sent_us = runner->now_us,
                              .request_bytes = job_request_bytes(request),
                              .traits = request->traits,
                              .custom_id = buf_with_limit(request->custom_id.len),
                              .api = (enum api)MAX(manifest_api_of(request->target), 0),
                              .head = buf_with_limit(head.len + request->target.len + KIB),
                              .body = buf_with_limit(request->body.len),
                              .approval_ms = NONE,
                              .references = 1,
                              .start.run = start,
                              .wake.run = wake,
                              .cancel.run = cancel,
                              .on_end.run = on_end};
    JOB_SET(attempt->job, span_of(job->id));
    JOB_SET(attempt->key, span_of(job->key));
    attempt->item =
        (struct item){.job = span_of(attempt->job),
                      .key = span_of(attempt->key),
                      .is_bound = job->is_bound == NONE ? may_be_bound(head) : job->is_bound,
                      .outlives_key = job->outlives_key,
                      .names_model = request->traits & TRAIT_NAMES_MODEL,
                      .settings = job->settings,
                      .setback = SETBACK_NONE};
    buf_add(&attempt->custom_id, request->custom_id);
    buf_printf(&attempt->head, "POST %.*s HTTP/1.1\r\nhost: localhost\r\n%.*s\r\n",
               SPAN_ARG(request->target), SPAN_ARG(head));
    buf_add(&attempt->body, request->body);
    if (!attempt->custom_id.failed && !attempt->head.failed && !attempt->body.failed)
        return attempt;
    item_attempt_release(attempt);
    return NULL;
}

void item_attempt_send(struct item_attempt *attempt) {
    attempt->stage = ATTEMPT_RUNNING;
    loop_send(attempt->host.worker->loop, &attempt->start);
}

void item_attempt_cancel(struct item_attempt *attempt) {
    if (attempt->was_cancelled || attempt->stage != ATTEMPT_RUNNING)
        return;
    attempt->was_cancelled = true;
    attempt->references++;
    loop_send(attempt->host.worker->loop, &attempt->cancel);
}
