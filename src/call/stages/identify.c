
#include "call/auth.h"
#include "call/call.h"
#include "call/item.h"
#include "core/trace/traceparent.h"
#include "lib/base/text.h"

enum header {
    H_WORKFLOW,
    H_TENANT,
    H_TIER,
    H_USER,
    H_ROLE,
    H_RUN,
    H_RISK,
    H_DIFFICULTY,
    H_ELAPSED,
    H_DEADLINE,
    H_STATUS,
    H_REPLAY,
    HEADER_COUNT
};
static const char *const header_names[HEADER_COUNT] = {
    "x-pacer-workflow",   "x-pacer-tenant",      "x-pacer-tier",   "x-pacer-user",
    "x-pacer-role",       "x-pacer-run",         "x-pacer-risk",   "x-pacer-difficulty",
    "x-pacer-elapsed-ms", "x-pacer-deadline-ms", "x-pacer-status", "x-pacer-replay"};

#define MILLISECONDS_MAX 86400e3

static bool refuse_identifier(struct call *call, const char *name, struct span value) {
    if (value.len > IDENTIFIER_MAX)
        return call_fail(call, CODE_INVALID_REQUEST,
                         "%s is over the limit of %d bytes for an identifier. Shorten it.", name,
                         IDENTIFIER_MAX);
    return call_fail(call, CODE_INVALID_REQUEST,
                     "%s must be UTF-8 text without control characters, and not empty.", name);
}

static bool take_label(struct call *call, const char *name, struct span value, struct span *label) {
    if (!text_is_identifier(value))
        return refuse_identifier(call, name, value);
    *label = arena_copy(&call->arena, value);
    return true;
}

static bool take_level(struct call *call, const char *name, struct span value, struct span *label) {

    for (size_t i = 0; i < LEVEL_COUNT; i++) {
        if (span_is_nocase(value, level_names[i])) {
            *label = span_of(level_names[i]);
            return true;
        }
    }
    return call_fail(call, CODE_INVALID_REQUEST, "%s must be low, medium or high.", name);
}

static bool take_milliseconds(struct call *call, const char *name, struct span value, double *ms) {
    return (span_to_double(value, ms) && *ms >= 0 && *ms <= MILLISECONDS_MAX) ||
           call_fail(call, CODE_INVALID_REQUEST,
                     "%s must be a number of milliseconds, from 0 to %.0f.", name,
                     MILLISECONDS_MAX);
}

static bool take_switch(struct call *call, const char *name, struct span value, bool *is_on) {
    *is_on = span_is(value, "1");
    return *is_on || span_is(value, "0") ||
           call_fail(call, CODE_INVALID_REQUEST, "%s must be 1 or 0.", name);
}

static bool take_replay(struct call *call, const char *name, struct span value) {
    bool is_on;
    if (!take_switch(call, name, value, &is_on))
        return false;
    if (is_on && !auth_is_admin(call->config, call->key))
        return call_fail(call, CODE_FORBIDDEN,
                         "%s needs a key with admin: true, as no tenant pays for such a call.",
                         name);
    call->trace.replayed = is_on;
    return true;
}

static bool refuse_header(struct call *call, struct span name) {
    struct spelling spelling = {.word = name};
    for (size_t i = 0; i < HEADER_COUNT; i++)
        spelling_offer(&spelling, header_names[i]);
    bool near = spelling.best && spelling.distance <= 3;
    return call_fail(call, CODE_INVALID_REQUEST, "The header %.*s is unknown%s%s%s",
                     SPAN_ARG(span_head(name, 80)), near ? "; did you mean " : ". Remove it.",
                     near ? spelling.best : "", near ? "?" : "");
}

static bool take_header(struct call *call, enum header header, struct span value) {
    struct trace *trace = &call->trace;
    struct span *const labels[] = {&trace->workflow, &trace->tenant,    &trace->tier,
                                   &trace->user,     &trace->role,      &trace->run,
                                   &trace->risk,     &trace->difficulty};
    const char *name = header_names[header];
    if (header <= H_RUN)
        return take_label(call, name, value, labels[header]);
    if (header <= H_DIFFICULTY)
        return take_level(call, name, value, labels[header]);
    if (header == H_STATUS)
        return take_switch(call, name, value, &call->wants_status);
    if (header == H_REPLAY)
        return take_replay(call, name, value);
    double ms;
    if (!take_milliseconds(call, name, value, &ms))
        return false;
    if (header == H_DEADLINE) {
        call->deadline_ms = (int64_t)ms;
    } else {
        call->start_time -= (int64_t)(ms * 1000 + 0.5) * NS_PER_US;
        call->has_app_time = true;
    }
    return true;
}

static void take_trace_id(struct call *call, struct span header) {
    struct traceparent parent;
    if (!traceparent_parse(header, &parent))
        return;
    call->trace.trace_id = arena_copy(&call->arena, parent.trace_id);
    call->trace.parent_span_id = arena_copy(&call->arena, parent.span_id);
    call->trace.trace_sampled = parent.sampled;
}

/* Reads on after a bad header, so that the refusal's trace has all the labels that it can. */
static bool read_headers(struct call *call) {
    const struct http_head *head = call->request->head;
    unsigned seen = 0;
    bool good = true;
    for (size_t i = 0; i < head->header_count; i++) {
        struct span name = head->headers[i].name, value = head->headers[i].value;
        if (span_starts(name, "x-pacer-")) {
            int header = span_index(name, header_names, HEADER_COUNT);
            if (header == NONE)
                good = good && refuse_header(call, name);
            else if (seen & 1U << header)
                good = good &&
                       call_fail(call, CODE_INVALID_REQUEST,
                                 "The header %s stands twice. Send it once.", header_names[header]);
            else
                good &= take_header(call, (enum header)header, value);
            seen |= header == NONE ? 0 : 1U << header;
        } else if (span_is(name, "x-request-id") && value.len) {
            good = good && take_label(call, "x-request-id", value, &call->trace.client_request_id);
        } else if (span_is(name, "traceparent") && !call->trace.trace_id.at) {
            take_trace_id(call, value);
        } else if (span_is(name, "content-encoding") && !span_is_nocase(value, "identity")) {
            good = good && call_fail(call, CODE_INVALID_REQUEST,
                                     "pacer cannot read a compressed request. Send plain JSON.");
        }
    }
    return good;
}

static bool refuse_json(struct call *call) {
    const struct jdoc *doc = &call->worker->request_doc;
    if (span_contains(span_of(doc->problem), "deeply"))
        return call_fail(call, CODE_INVALID_REQUEST,
                         "The request body is nested deeper than limits.json_depth (%zu), at byte "
                         "%zu. Flatten it, or raise the limit.",
                         doc->max_depth, doc->problem_offset);
    return call_fail(call, CODE_INVALID_REQUEST,
                     "The request body is not valid JSON: %s, at byte %zu.", doc->problem,
                     doc->problem_offset);
}

static bool take_name(struct call *call, const char *what, const struct jnode *string,
                      struct span *label) {
    struct span text = call_keep_text(call, jnode_inner(string), IDENTIFIER_MAX + 4);
    if (string && !text_is_identifier(text))
        return refuse_identifier(call, what, text);
    *label = text;
    return true;
}

static bool read_body(struct call *call) {
    if (span_starts(call->body, "\xEF\xBB\xBF")) /* as an editor on Windows saves a file */
        call->body = span_after(call->body, 3);
    const struct jnode *json = call_request_json(call);
    if (!json)
        return refuse_json(call);
    if (call->worker->request_doc.has_wide_text && !text_is_utf8(call->body))
        return call_fail(call, CODE_INVALID_REQUEST, "The request body is not valid UTF-8.");
    struct request_names names;
    struct error error;
    bool readable = request_read(call->api, json, &call->facts, &names, &error);
    call->trace.stream = call->facts.stream &= !call->counting;
    if (!take_name(call, "\"model\"", names.model, &call->requested_name))
        return false;
    if (!readable)
        return call_fail(call, CODE_INVALID_REQUEST, "%s", error.message);
    return call->trace.user.at || take_name(call, "The user id", names.user, &call->trace.user);
}

static const struct workflow *find_workflow(struct call *call) {
    const struct config *config = call->config;
    struct span *name = &call->trace.workflow;
    const struct workflow *workflow =
        config_workflow(config, name->at ? *name : call->requested_name);
    if (!workflow && (!name->at || config->any_workflow))
        workflow = config->default_workflow;
    if (workflow && !name->at)
        *name = span_of(workflow->name);
    return workflow;
}

static bool refuse_workflow(struct call *call) {
    struct spelling spelling = {.word = call->trace.workflow};
    for (size_t i = 0; i < call->config->workflow_count; i++)
        if (access_key_allows(call->key, &call->config->workflows[i]))
            spelling_offer(&spelling, call->config->workflows[i].name);
    return call_fail(call, CODE_UNKNOWN_WORKFLOW, "There is no workflow \"%.*s\"%s%s%s",
                     SPAN_ARG(spelling.word),
                     spelling.best ? "; did you mean \"" : ". Add it to the configuration.",
                     spelling.best ? spelling.best : "", spelling.best ? "\"?" : "");
}

static bool authenticate(struct call *call) {
    struct api_error api_error;
    struct error error;
    call->cors_origin = auth_cors_origin(call->config, call->request->head);
    if (auth_admits(call->config, call->request, call->key != NULL, &api_error, &error))
        return true;
    call_refuse(call, api_error);
    return false;
}

bool call_identify(struct call *call) {
    call->key = item_find_key(call);
    if (!call->config->open_access && !call->key)
        return authenticate(call); /* it refuses, and a stranger's labels stay out of the trace */
    call->trace.key = call->key ? span_of(call->key->name) : SPAN_NONE;
    bool good = read_headers(call);
    good &= access_name_caller(call);
    good = authenticate(call) && good && read_body(call);
    if (!(call->workflow = find_workflow(call)))
        return good && refuse_workflow(call);
    if (!access_key_allows(call->key, call->workflow))
        return good && access_refuse_workflow(call);
    call->budget = call->workflow->budget;
    call->trace.error_budget = call->budget.error_budget;
    return good &&
           (!call->arena.failed || call_fail(call, CODE_OVERLOADED, "pacer is out of memory."));
}
