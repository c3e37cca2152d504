/* What an attempt came to: its time, its tokens, its cost, and whose fault its end was. */
#include "call/call.h"
#include "core/api/translate/translator.h"
#include "core/policy/budget/blame.h"
#include "lib/base/text.h"

int64_t attempt_wait(const struct attempt *a) {
    int64_t asked_at = a->fetch.written_at ? a->fetch.written_at : a->started_at;
    return MAX((a->content_at && !a->is_whole ? a->content_at : a->ended_at) - asked_at, 0);
}

bool attempt_met_idle_close(const struct attempt *a) {
    return a->outcome == OUTCOME_BROKEN && a->fetch.on_reused_connection && !a->fetch.read_any &&
           a->ended_at - a->started_at < NS_PER_S;
}

bool attempt_failed_by_caller(const struct attempt *a) {
    return a->outcome == OUTCOME_REFUSED &&
           blame_is_callers(a->error.class, a->model, a->call->request.facts.pins.any);
}

static bool did_no_work(const struct attempt *a) {
    if (a->api == API_EMBEDDINGS && a->reply.usage.input > 0) /* an earlier request of its list */
        return false;
    bool was_refused =
        (a->outcome == OUTCOME_REFUSED && !a->content_at && a->reply.usage.output <= 0) ||
        a->http_status >= 300;
    return was_refused || (!a->fetch.written_at && a->outcome != OUTCOME_OK);
}

struct usage attempt_usage(const struct attempt *a) {
    const struct partial *partial = a->partial;
    bool client_has_part = a->committed && a->target.continues;
    if ((did_no_work(a) && !client_has_part) || (a->outcome == OUTCOME_PREEMPTED && !a->committed))
        return USAGE_UNKNOWN;
    struct usage usage = reply_usage(
        &a->reply, partial && partial->input != NONE ? partial->input : a->input_tokens);
    if (a->is_whole && !a->reply.all_finished) /* as if it had not been streamed */
        usage.output = 0;
    else if (partial_is_open(partial) && partial->input != NONE) /* it has had running counts */
        usage.output = partial->tokens;
    usage.estimated |= partial && partial->is_estimated;
    return usage;
}

struct usage attempt_work(const struct attempt *a) {
    const struct partial *partial = a->partial;
    if (did_no_work(a))
        return USAGE_UNKNOWN;
    struct usage usage = reply_usage(&a->reply, a->input_tokens);
    if (!partial_rewrites(partial))
        return usage;
    const struct request_work *work = &partial->work;
    usage.input = work->input != NONE ? work->input : a->input_tokens + partial->carried;
    usage.cached = work->cached;
    if (partial->continues || work->output != NONE)
        usage.output = request_work_output(work);
    return usage;
}

struct span attempt_served_model(const struct attempt *a) {
    struct span name = call_keep_text(a->call, a->reply.model, IDENTIFIER_MAX);
    return text_is_identifier(name) ? name : SPAN_NONE;
}

/* A translation never asks for speed, and may have dropped the tier. */
static struct service service_asked(const struct attempt *a) {
    const struct translator *t = a->pipeline.translator;
    struct service asked = a->call->request.facts.extras.service;
    return t ? (struct service){.tier = t->has_service_tier ? asked.tier : 0} : asked;
}

struct cost attempt_cost(const struct attempt *a) {
    const struct call *call = a->call;
    struct usage usage = attempt_usage(a);
    if (usage.input == NONE) /* it did no work */
        return (struct cost){isnan(a->model->price.input) ? NAN : 0, false};
    struct billing billing = a->reply.billing;
    /* An answer that was cut short may not have told how it was served, or what its tools did. */
    if (usage.estimated && a->target.candidate) {
        struct service asked = service_asked(a);
        billing.service.tier =
            billing.service.tier > SERVICE_STANDARD ? billing.service.tier : asked.tier;
        billing.service.is_fast |= asked.is_fast;
    } else if (!billing.service.tier && a->target.candidate) {
        billing.service.tier = service_asked(a).tier;
        billing.lacks_a_part |= billing.service.tier > SERVICE_STANDARD;
    }
    return cost_of_reply(call->config, a->model, a->reply.model, &billing, &usage,
                         call_unix_s(call));
}

/* These come from checks that a provider makes before its model runs. */
static bool was_turned_away(const struct attempt *a) {
    enum error_class class = a->error.class;
    return a->outcome == OUTCOME_REFUSED && !a->content_at && !a->reply.has_opened &&
           (class == ERROR_RATE_LIMIT || class == ERROR_QUOTA || class == ERROR_AUTH ||
            class == ERROR_NOT_FOUND || class == ERROR_EDIT);
}

bool attempt_may_have_acted(const struct attempt *a) {
    return a->call->request.facts.hosted_tools && a->fetch.wrote_any && !was_turned_away(a);
}

const char *attempt_outcome_name(const struct attempt *a) {
    static const char *const outcomes[OUTCOME_COUNT] = {[OUTCOME_OK] = "ok",
                                                        [OUTCOME_UNREACHABLE] = "unreachable",
                                                        [OUTCOME_BROKEN] = "broken",
                                                        [OUTCOME_TRUNCATED] = "truncated",
                                                        [OUTCOME_TIMEOUT] = "timeout",
                                                        [OUTCOME_STALLED] = "stalled",
                                                        [OUTCOME_CANCELLED] = "cancelled",
                                                        [OUTCOME_LOST] = "lost",
                                                        [OUTCOME_REJECTED] = "rejected",
                                                        [OUTCOME_PREEMPTED] = "preempted"};
    static const char *const refusals[] = {
        [ERROR_TRANSIENT] = "server_error", [ERROR_RATE_LIMIT] = "rate_limited",
        [ERROR_QUOTA] = "out_of_quota",     [ERROR_AUTH] = "auth_error",
        [ERROR_NOT_FOUND] = "not_found",    [ERROR_TOO_LONG] = "context_too_long",
        [ERROR_CALLER] = "refused",         [ERROR_POLICY] = "refused",
        [ERROR_UNKNOWN] = "unknown_error",  [ERROR_EDIT] = "edit_refused"};
    if (a->outcome == OUTCOME_UNREACHABLE && a->fetch.awaits_signer)
        return refusals[ERROR_AUTH];
    return a->outcome == OUTCOME_REFUSED ? refusals[a->error.class] : outcomes[a->outcome];
}
