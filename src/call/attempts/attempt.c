#include "call/attempts/attempt.h"

#include <inttypes.h>
#include <stdlib.h>

#include "call/attempts/cloud.h"
#include "call/attempts/engine_request.h"
#include "call/attempts/fleet.h"
#include "call/call.h"
#include "core/api/answer/assemble.h"
#include "core/api/cloud/bedrock_stream.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"
#include "lib/net/http/retry_after.h"
#include "services/upstream/credentials/signer.h"
#include "services/upstream/upstream_headers.h"

/* Start-up events are held only this far; then the call commits, so that nothing is lost. */
#define STARTUP_BYTES MIB
/* One wake-up relays about this much at most, which matters when a reply is compressed. */
#define BATCH_BYTES (256 * KIB)
#define HEADER_LINES_LIMIT (64 * KIB)
enum { MESSAGE_MAX = 1024 };

static void count_in_flight(const struct attempt *a, int64_t change) {
    struct upstream_load *load = a->call->state->upstreams[a->model->upstream->index];
    atomic_fetch_add_explicit(&load->replica_in_flight[a->target.replica], change,
                              memory_order_relaxed);
    atomic_fetch_add_explicit(call_is_own(a->call) ? &load->own_in_flight : &load->in_flight,
                              change, memory_order_relaxed);
}

static void start_fetch(struct attempt *a) {
    const struct call *call = a->call;
    const struct upstream *upstream = a->model->upstream;
    struct fetch_request request = {.origin = upstream->replicas[a->target.replica],
                                    .parts = a->outgoing->parts,
                                    .part_count = a->outgoing->part_count,
                                    .connect_timeout_ms = upstream->connect_timeout_ms,
                                    /* It hangs up just after each stream, and does not say so. */
                                    .needs_new_connection = upstream->kind == KIND_LLAMACPP,
                                    .signer =
                                        signer_for(call->state->commons->credentials, call->config,
                                                   upstream, a->target.replica, a->api)};
    fetch_init(&a->fetch, call->worker->pool, &request, call->task);
}

struct attempt *attempt_new(const struct call *call, const struct target *target,
                            struct outgoing *outgoing) {
    const struct limits *limits = &call->config->limits;
    struct attempt *a = memory_noted(malloc(sizeof *a));
    if (!a) {
        outgoing_free(outgoing);
        permit_free(target->permit, NULL);
        return NULL;
    }
    *a = (struct attempt){.events = sse_reader_with_limit((size_t)limits->event),
                          .streams = outgoing->streams,
                          .is_whole = outgoing->streams && !call->streams,
                          .held = buf_with_limit((size_t)limits->reply),
                          .call = call,
                          .model = target->model,
                          .target = *target,
                          .api = outgoing->api,
                          .input_tokens = outgoing->input_tokens,
                          .max_cost = outgoing->max_cost,
                          .edits = outgoing->edits,
                          .outgoing = outgoing,
                          .http_status = NONE,
                          .headers = buf_with_limit(HEADER_LINES_LIMIT),
                          .started_at = clock_now(),
                          .error.retry_after_ms = NONE};
    bool may_truncate = a->streams && call->budget->on_deadline == DEADLINE_TRUNCATE;
    reply_init(&a->reply, a->api, call->request.facts.choices,
               may_truncate ? (size_t)limits->event : 0, call->arena);
    a->issued = buf_with_limit(REFERENCES_LIMIT);
    a->reply.issued.list = &a->issued;
    start_fetch(a);
    count_in_flight(a, 1);
    struct pipeline_options options = {.api = call->api,
                                       .stream = call->request.facts.stream,
                                       .wants_usage = call->request.facts.wants_usage,
                                       .holds = call->budget->accept,
                                       .keeps_copy = call->cache.open || call->experiment.open,
                                       .may_resume = call->budget->resume &&
                                                     call->request.facts.choices <= 1};
    if (pipeline_init(a, &options) && record_open(a))
        return a;
    attempt_free(a);
    return NULL;
}

static void drop_outgoing(struct attempt *a) {
    outgoing_free(a->outgoing);
    a->outgoing = NULL;
}

void attempt_end(struct attempt *a, enum outcome outcome) {
    if (a->outcome != OUTCOME_OPEN)
        return;
    a->outcome = outcome;
    a->ended_at = clock_now();
    fetch_close(&a->fetch);
    drop_outgoing(a);
    count_in_flight(a, -1);
    fleet_note_end(a);
}

void attempt_free(struct attempt *a) {
    if (!a)
        return;
    attempt_end(a, OUTCOME_CANCELLED);
    sse_reader_free(&a->events);
    bedrock_stream_free(a->bedrock);
    reply_free(&a->reply);
    meter_free(&a->meter);
    pipeline_free(&a->pipeline);
    partial_free(a->partial);
    buf_free(&a->issued);
    buf_free(&a->held);
    buf_free(&a->headers);
    free(a);
}

struct buf *attempt_sink(struct attempt *a) {
    return a->committed ? &a->call->worker->output : &a->held;
}

static void fail(struct attempt *a, enum outcome outcome, const char *problem) {
    a->problem = arena_copy(a->call->arena, span_of(problem));
    attempt_end(a, outcome);
}

static void fail_over_limit(struct attempt *a, const char *what, const char *key, size_t limit) {
    struct error why;
    error_format(&why, "%s is over limits.%s (%zu bytes)", what, key, limit);
    fail(a, OUTCOME_BROKEN, why.message);
}

static void reject(struct attempt *a) {
    a->problem = arena_copy(a->call->arena, pipeline_breach(&a->pipeline));
    attempt_end(a, OUTCOME_REJECTED);
}

void attempt_complete(struct attempt *a) {
    bool is_passed = pipeline_pass_text(a, reply_missing_end(&a->reply));
    if (pipeline_breach(&a->pipeline).at)
        reject(a);
    else if (!is_passed)
        fail(a, OUTCOME_BROKEN, "the end of its stream could not be passed on");
    else
        attempt_end(a, OUTCOME_OK);
}

bool attempt_truncate(struct attempt *a) {
    if (!reply_can_truncate(&a->reply) || pipeline_is_catching_up(&a->pipeline))
        return false;
    struct usage usage = attempt_usage(a);
    struct buf ending = buf_with_limit(a->held.limit);
    reply_write_truncation(&a->reply, &usage, &a->call->worker->reply_doc, &ending);
    bool written = !ending.failed && pipeline_pass_text(a, buf_span(&ending));
    buf_free(&ending);
    if (written)
        attempt_end(a, OUTCOME_TRUNCATED);
    return written;
}

/* A stream that breaks after its last finish reason has lost nothing but the usage. */
static void break_off(struct attempt *a, const char *problem) {
    if (a->in_events && a->reply.all_finished)
        attempt_complete(a);
    else
        fail(a, a->fetch.wrote_any ? OUTCOME_BROKEN : OUTCOME_UNREACHABLE, problem);
}

static struct provider_error read_error(const struct attempt *a, const struct jnode *json) {
    const struct http_request *request = a->call->http;
    struct buf head = buf_with_limit((size_t)a->call->config->limits.headers);
    for (size_t i = 0; request && i < request->head->header_count; i++)
        buf_add(&head, request->head->headers[i].value);
    struct provider_error error =
        provider_error_read_named(json, a->http_status, a->error.name,
                                  (struct quotable){buf_span(&head), a->call->request.body});
    buf_free(&head);
    return error;
}

/* SGLang can be set to refuse a priority, and does so with a 503. */
static bool refuses_priority(const struct attempt *a, const struct provider_error *error) {
    return a->edits & EDIT_BIT(EDIT_PRIORITY) &&
           span_contains(jnode_inner(error->message), "priority is disabled");
}

static void keep_error(struct attempt *a, const struct jnode *json) {
    struct provider_error error = read_error(a, json);
    a->error.class = error.class;
    a->error.status = error.status;
    if (a->error.retry_after_ms == NONE && error.retry_after_ms != NONE) { /* as Google gives it */
        a->error.retry_after_ms = error.retry_after_ms;
        buf_printf(&a->headers, "retry-after: %" PRId64 "\r\n",
                   (error.retry_after_ms + 999) / 1000);
    }
    if (error.class == ERROR_CALLER || refuses_priority(a, &error) || error.status == 404)
        resend_judge(a, &error, json ? jnode_raw(json) : buf_span(&a->held));
    a->error.code = arena_copy(a->call->arena, provider_error_label(&error));
    a->error.type = call_keep_text(a->call, jnode_inner(error.type), IDENTIFIER_MAX);
    a->error.message = call_keep_text(a->call, jnode_inner(error.message), MESSAGE_MAX);
    attempt_end(a, OUTCOME_REFUSED);
}

static void take_event(struct attempt *a, const struct sse_event *event, int64_t now) {
    bool was_quiet = a->reply.may_be_quiet, was_finished = a->reply.all_finished;
    struct reply_step step = reply_read_event(&a->reply, event, &a->call->worker->reply_doc);
    if (step.verdict == REPLY_ERROR) {
        keep_error(a, step.json);
        return;
    }
    if (step.verdict == REPLY_BROKEN) {
        fail(a, OUTCOME_BROKEN, step.problem);
        return;
    }
    enum passage passage = pipeline_pass(a, event, step.json);
    if (a->partial && !a->last_turn)
        engine_note_event(a, step.json);
    if (a->partial)
        partial_note(a->partial, step.json);
    if (passage == PASSAGE_SENT && !a->is_whole)
        meter_add(&a->meter, step.content, now);
    if (step.content != CONTENT_NONE && !a->content_at) {
        a->content_at = now;
        if (a->target.permit)
            permit_first_token(a->target.permit, now);
    }
    if (step.content != CONTENT_NONE || was_quiet || a->reply.all_finished != was_finished)
        a->quiet_since = now;
    if (passage == PASSAGE_DIFFERS) {
        fail(a, OUTCOME_BROKEN, "asked again, it did not repeat the text that was already sent");
    } else if (passage == PASSAGE_FULL) {
        if (a->partial) /* it has text that the client has not */
            a->partial->is_closed = true;
        fail_over_limit(a, "its reply", "reply", a->held.limit);
    } else if (passage == PASSAGE_REJECTED) {
        reject(a);
    } else if (step.verdict == REPLY_ENDS) {
        fetch_finish(&a->fetch);
        attempt_end(a, OUTCOME_OK);
    }
}

static void take_rewritten(struct attempt *a, const struct sse_event *event, int64_t now) {
    const struct jnode *json = jdoc_scan(&a->call->worker->reply_doc, event->data);
    if (!jnode_get(json, "choices") || event->name.at) {
        take_event(a, event, now);
        return;
    }
    if (!partial_rewrite(a->partial, json, &a->reply, a->input_tokens)) {
        a->partial->is_closed = true;
        fail(a, OUTCOME_BROKEN, "asked to continue, it did not go on with the text");
        return;
    }
    struct span events = buf_span(&a->partial->events);
    struct sse_reader reader = sse_reader_with_limit(events.len);
    struct sse_event next;
    while (events.len && a->outcome == OUTCOME_OPEN &&
           sse_next(&reader, &events, &next) == SSE_EVENT)
        take_event(a, &next, now);
    sse_reader_free(&reader);
}

static void take_events(struct attempt *a, struct span input) {
    int64_t now = clock_now();
    struct sse_event event;
    while (input.len && a->outcome == OUTCOME_OPEN) {
        enum sse_result result = sse_next(&a->events, &input, &event);
        if (result == SSE_EVENT && partial_rewrites(a->partial))
            take_rewritten(a, &event, now);
        else if (result == SSE_EVENT)
            take_event(a, &event, now);
        else if (result == SSE_TOO_LARGE)
            fail_over_limit(a, "one of its events", "event", a->events.partial.limit);
    }
}

/* A whole reply is all that the call needs, though the scheduler wanted a stream. */
static void expect_whole(struct attempt *a) {
    assembly_free(a->pipeline.assembly);
    a->pipeline.assembly = NULL;
    a->streams = a->is_whole = false;
}

static void take_bedrock_events(struct attempt *a, struct span input) {
    int64_t now = clock_now();
    struct sse_event event;
    while (input.len && a->outcome == OUTCOME_OPEN) {
        enum event_stream_result result =
            bedrock_stream_next(a->bedrock, &input, &a->call->worker->reply_doc, &event);
        if (result == EVENT_STREAM_MESSAGE)
            take_event(a, &event, now);
        else if (result == EVENT_STREAM_TOO_LARGE)
            fail_over_limit(a, "one of its events", "event", a->events.partial.limit);
        else if (result == EVENT_STREAM_CORRUPT)
            fail(a, OUTCOME_BROKEN, "its event stream is corrupt");
    }
}

static void take_head(struct attempt *a) {
    const struct http_head *head = fetch_head(&a->fetch);
    struct arena *arena = a->call->arena;
    struct span type = http_header(head, "content-type"), id = upstream_headers_request_id(head);
    a->http_status = head->status;
    a->in_events =
        a->streams && head->status < 300 && !span_starts_nocase(type, "application/json");
    if (!a->in_events && a->target.continues)
        buf_clear(&a->held);
    else if (!a->in_events && a->is_whole)
        expect_whole(a);
    a->content_type = arena_copy(arena, span_head(type, IDENTIFIER_MAX));
    a->request_id = text_is_identifier(id) ? arena_copy(arena, id) : SPAN_NONE;
    upstream_headers_add_reply(&a->headers, head);
    fleet_note_head(a, head);
    cloud_take_head(a, head);
    if (a->in_events && span_starts_nocase(type, EVENT_STREAM_TYPE)) {
        a->content_type = SPAN("text/event-stream");
        if (!(a->bedrock = bedrock_stream_new(a->events.partial.limit)))
            fail(a, OUTCOME_BROKEN, "pacer is out of memory");
    } else if (head->status >= 400) {
        a->error.name =
            arena_copy(arena, span_head(http_header(head, "x-amzn-errortype"), IDENTIFIER_MAX));
        a->error.retry_after_ms = retry_after_ms(head, clock_system_us() / 1000000);
        a->error.forbids_retry = span_is_nocase(http_header(head, "x-should-retry"), "false");
    } else if (head->status >= 300) {
        struct error why;
        error_format(&why,
                     "it answered with a redirect (%d), which pacer does not follow; correct "
                     "the upstream's url",
                     head->status);
        fail(a, OUTCOME_BROKEN, why.message);
    }
}

static void take_data(struct attempt *a) {
    if (a->in_events) {
        (a->bedrock ? take_bedrock_events : take_events)(a, a->fetch.data);
        return;
    }
    buf_add(&a->held, a->fetch.data);
    if (a->held.failed)
        fail_over_limit(a, "its reply", "reply", a->held.limit);
}

static void take_whole(struct attempt *a) {
    struct jdoc *doc = &a->call->worker->reply_doc;
    struct span body = buf_span(&a->held);
    if (a->http_status >= 400) {
        keep_error(a, jdoc_scan(doc, body));
        return;
    }
    struct reply_step step = reply_read_whole(&a->reply, body, doc);
    if (step.verdict == REPLY_ERROR)
        keep_error(a, step.json);
    else if (step.verdict == REPLY_BROKEN && !(a->call->counting && step.json))
        fail(a, OUTCOME_BROKEN, step.problem);
    else if (a->streams)
        fail(a, OUTCOME_BROKEN, "it sent one JSON body where a stream was asked for");
    else
        attempt_end(a, OUTCOME_OK);
}

static void take_end(struct attempt *a) {
    if (!a->in_events) {
        struct error why;
        enum cloud_progress progress =
            a->http_status < 400 ? cloud_take_whole(a, &why) : CLOUD_ANSWERED;
        if (progress == CLOUD_ASKS_MORE)
            start_fetch(a);
        else if (progress == CLOUD_BROKEN)
            fail(a, OUTCOME_BROKEN, why.message);
        else
            take_whole(a);
        return;
    }
    take_events(a, sse_missing_end(&a->events));
    if (a->outcome == OUTCOME_OPEN)
        break_off(a, "its stream ended before the answer did");
}

void attempt_advance(struct attempt *a) {
    struct error why;
    enum fetch_event event = FETCH_DATA;
    while (a->outcome == OUTCOME_OPEN && event != FETCH_WAIT) {
        if (a->committed && attempt_sink(a)->len >= BATCH_BYTES)
            fetch_pause(&a->fetch, true);
        switch (event = fetch_next(&a->fetch, &why)) {
        case FETCH_WAIT:
            break;
        case FETCH_HEAD:
            take_head(a);
            break;
        case FETCH_DATA:
            take_data(a);
            break;
        case FETCH_END:
            take_end(a);
            break;
        case FETCH_FAILED:
            break_off(a, why.message);
            break;
        }
    }
    if (a->outgoing && a->fetch.request.part_count == 0 && !a->outgoing->embedder)
        drop_outgoing(a);
}

bool attempt_is_ready(const struct attempt *a) {
    return a->outcome == OUTCOME_OK ||
           (a->in_events && !a->is_whole &&
            (a->content_at || a->reply.all_finished || a->held.len >= STARTUP_BYTES));
}
