/* Says who calls: checks the key, and reads the headers. */
#include "call/call.h"
#include "call/item.h"
#include "core/trace/traceparent.h"
#include "lib/base/text.h"
#include "services/auth/auth.h"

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

static bool take_label(const struct call *call, const char *name, struct span value,
                       struct span *label) {
    if (!text_is_identifier(value))
        return explain_identifier(call, name, value);
    *label = arena_copy(call->arena, value);
    return true;
}

static bool take_level(const struct call *call, const char *name, struct span value,
                       struct span *label) {
    for (size_t i = 0; i < LEVEL_COUNT; i++) {
        if (span_is_nocase(value, level_names[i])) {
            *label = span_of(level_names[i]);
            return true;
        }
    }
    return call_fail(call, CODE_INVALID_REQUEST, "%s must be low, medium or high.", name);
}

static bool take_milliseconds(const struct call *call, const char *name, struct span value,
                              double *ms) {
    return (span_to_double(value, ms) && *ms >= 0 && *ms <= MILLISECONDS_MAX) ||
           call_fail(call, CODE_INVALID_REQUEST,
                     "%s must be a number of milliseconds, from 0 to %.0f.", name,
                     MILLISECONDS_MAX);
}

static bool take_switch(const struct call *call, const char *name, struct span value, bool *is_on) {
    *is_on = span_is(value, "1");
    return *is_on || span_is(value, "0") ||
           call_fail(call, CODE_INVALID_REQUEST, "%s must be 1 or 0.", name);
}

static bool take_replay(const struct call *call, const char *name, struct span value) {
    bool is_on;
    if (!take_switch(call, name, value, &is_on))
        return false;
    if (is_on && !auth_is_admin(call->config, call->caller.key))
        return call_fail(call, CODE_FORBIDDEN,
                         "%s needs a key with admin: true, as no tenant pays for such a call.",
                         name);
    OWN(call, caller)->is_replay = is_on;
    return true;
}

static bool refuse_header(const struct call *call, struct span name) {
    struct spelling spelling = {.word = name};
    for (size_t i = 0; i < HEADER_COUNT; i++)
        spelling_offer(&spelling, header_names[i]);
    bool near = spelling.best && spelling.distance <= 3;
    return call_fail(call, CODE_INVALID_REQUEST, "The header %.*s is unknown%s%s%s",
                     SPAN_ARG(span_head(name, 80)), near ? "; did you mean " : ". Remove it.",
                     near ? spelling.best : "", near ? "?" : "");
}

static bool take_header(const struct call *call, enum header header, struct span value) {
    struct caller *caller = OWN(call, caller);
    struct span *const labels[] = {&caller->workflow_name, &caller->tenant,    &caller->tier,
                                   &caller->user,          &caller->role,      &caller->run,
                                   &caller->risk,          &caller->difficulty};
    const char *name = header_names[header];
    if (header <= H_RUN)
        return take_label(call, name, value, labels[header]);
    if (header <= H_DIFFICULTY)
        return take_level(call, name, value, labels[header]);
    if (header == H_STATUS)
        return take_switch(call, name, value, &caller->wants_status);
    if (header == H_REPLAY)
        return take_replay(call, name, value);
    double ms;
    if (!take_milliseconds(call, name, value, &ms))
        return false;
    if (header == H_DEADLINE) {
        caller->deadline_ms = (int64_t)ms;
    } else {
        *OWN(call, start_time) -= (int64_t)(ms * 1000 + 0.5) * NS_PER_US;
        caller->has_app_time = true;
    }
    return true;
}

static void take_trace_id(const struct call *call, struct span header) {
    struct traceparent parent;
    if (!traceparent_parse(header, &parent))
        return;
    OWN(call, caller)->trace_id = arena_copy(call->arena, parent.trace_id);
    OWN(call, caller)->parent_span_id = arena_copy(call->arena, parent.span_id);
    OWN(call, caller)->trace_sampled = parent.sampled;
}

/* Reads on after a bad header, so that the refusal's trace has all the labels that it can. */
static bool read_headers(const struct call *call) {
    const struct http_head *head = call->http->head;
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
            good = good && take_label(call, "x-request-id", value, &OWN(call, caller)->request_id);
        } else if (span_is(name, "traceparent") && !call->caller.trace_id.at) {
            take_trace_id(call, value);
        } else if (span_is(name, "content-encoding") && !span_is_nocase(value, "identity")) {
            good = good && call_fail(call, CODE_INVALID_REQUEST,
                                     "pacer cannot read a compressed request. Send plain JSON.");
        }
    }
    return good;
}

static bool check_bound(const struct call *call) {
    struct caller *caller = OWN(call, caller);
    struct span own = span_of(call->caller.key->tenant), named = caller->tenant;
    const char *header = caller->tier.at   ? "x-pacer-tier"
                         : caller->role.at ? "x-pacer-role"
                         : caller->risk.at ? "x-pacer-risk"
                                           : NULL;
    caller->tenant = own; /* so that a refusal is not put down to someone else */
    caller->tier = caller->role = caller->risk = SPAN_NONE;
    if (named.at && !span_equal(named, own))
        return call_fail(call, CODE_FORBIDDEN,
                         "This key speaks only for the tenant \"%.*s\". Leave out x-pacer-tenant.",
                         SPAN_ARG(own));
    return !header ||
           call_fail(call, CODE_FORBIDDEN,
                     "This key is bound to a tenant, so it cannot set %s. Leave it out.", header);
}

static bool check_tier(const struct call *call) {
    struct span named = call->caller.tier;
    if (!named.at || !call->config->names_tiers ||
        span_is(named, config_tier(call->config, named)->name))
        return true;
    OWN(call, caller)->tier = SPAN_NONE;
    return call_fail(call, CODE_INVALID_REQUEST,
                     "x-pacer-tier names no tier: \"%.*s\". Correct it, or add it under \"tiers\" "
                     "in the configuration.",
                     SPAN_ARG(named));
}

/* Sets the tenant and the tier, even if it refuses the headers that name them. */
static bool name_caller(const struct call *call) {
    struct caller *caller = OWN(call, caller);
    const struct item *item = call->http->origin;
    caller->job = item ? item->job : SPAN_NONE;
    bool good = call->caller.key && call->caller.key->tenant ? check_bound(call) : check_tier(call);
    if (!caller->tenant.at)
        caller->tenant = SPAN("default");
    caller->plan = auth_plan(&call->state->auth, caller->tenant, caller->tier);
    if (!caller->tier.at)
        caller->tier = span_of(caller->plan.tier.name);
    return good && (!caller->plan.is_suspended ||
                    call_fail(call, CODE_FORBIDDEN, SUSPENDED_MESSAGE, SPAN_ARG(caller->tenant)));
}

static const struct workflow *find_workflow(const struct call *call) {
    const struct config *config = call->config;
    struct span *name = &OWN(call, caller)->workflow_name;
    const struct workflow *workflow =
        config_workflow(config, name->at ? *name : call->request.model);
    if (!workflow && (!name->at || config->any_workflow))
        workflow = config->default_workflow;
    if (workflow && !name->at)
        *name = span_of(workflow->name);
    return workflow;
}

static bool refuse_workflow(const struct call *call) {
    struct spelling spelling = {.word = call->caller.workflow_name};
    for (size_t i = 0; i < call->config->workflow_count; i++)
        if (access_key_allows(call->caller.key, &call->config->workflows[i]))
            spelling_offer(&spelling, call->config->workflows[i].name);
    return call_fail(call, CODE_UNKNOWN_WORKFLOW, "There is no workflow \"%.*s\"%s%s%s",
                     SPAN_ARG(spelling.word),
                     spelling.best ? "; did you mean \"" : ". Add it to the configuration.",
                     spelling.best ? spelling.best : "", spelling.best ? "\"?" : "");
}

static bool forbid_workflow(const struct call *call) {
    if (call->caller.key->names_no_model)
        return call_fail(call, CODE_FORBIDDEN,
                         "This key may call only workflows that choose their own model. As the "
                         "model, name one from GET /v1/models.");
    return call_fail(call, CODE_FORBIDDEN,
                     "This key may not call the workflow \"%s\". Name one from GET /v1/models.",
                     call->caller.workflow->name);
}

static bool authenticate(const struct call *call) {
    struct api_error api_error;
    struct error error;
    OWN(call, caller)->cors_origin = auth_cors_origin(call->config, call->http->head);
    return auth_admits(&call->state->auth, call->http, call->caller.key != NULL, &api_error,
                       &error) ||
           call_refuse(call, api_error);
}

bool call_identify(const struct call *call, struct span workflow) {
    struct caller *caller = OWN(call, caller);
    caller->workflow_name = workflow;
    caller->key = item_find_key(call);
    if (call->arena->failed)
        return call_lack_memory(call);
    if (!caller->key && !auth_is_open(&call->state->auth))
        return authenticate(call); /* it refuses, and a stranger's labels stay out of the trace */
    caller->key_name = caller->key ? span_of(caller->key->name) : SPAN_NONE;
    bool good = read_headers(call);
    good &= name_caller(call);
    good = authenticate(call) && good && call_request_parse(call, &caller->user);
    if (!(caller->workflow = find_workflow(call)))
        return good && refuse_workflow(call);
    if (!access_key_allows(caller->key, caller->workflow))
        return good && forbid_workflow(call);
    call_budget_begin(call);
    return good && (!call->arena->failed || call_lack_memory(call));
}
