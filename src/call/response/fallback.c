#include <jansson.h>
#include <stdlib.h>

#include "call/response/deliver.h"
#include "core/api/accept.h"
#include "core/api/answer/canned.h"
#include "core/trace/request_id.h"

#define FALLBACK_MODEL "pacer-fallback"

/* A fixed text is no stand-in for JSON, a tool call or vectors, and must not hide a mistake. */
static bool is_allowed(const struct call *call) {
    const struct request_facts *facts = &call->request.facts;
    return call->budget->fallback_reply.text && !call->relay.committed && !call->counting &&
           call_generates(call) && !call->ending.excluded_from_slo && !facts->json_output &&
           !facts->forces_tool && !accept_needs_json(call->budget->accept);
}

/* It says who needs a person and why, and nothing of what they asked. */
static void notify(const struct call *call, const struct webhook *webhook, struct span id) {
    const struct {
        const char *name;
        struct span value;
    } fields[] = {{"request_id", id},
                  {"client_request_id", call->caller.request_id},
                  {"workflow", call->caller.workflow_name},
                  {"tenant", call->caller.tenant},
                  {"user", call->caller.user},
                  {"run", call_run_id(call)},
                  {"error_code", call->ending.error_code}};
    json_t *data = json_object();
    for (size_t i = 0; i < COUNT(fields); i++) {
        struct span value = fields[i].value;
        json_object_set_new(data, fields[i].name,
                            value.at ? json_stringn(value.at, value.len) : json_null());
    }
    char time[CLOCK_TEXT_SIZE];
    clock_format(clock_unix_us(), time);
    json_t *event =
        json_pack("{ss ss so}", "type", "call.fallback_reply", "timestamp", time, "data", data);
    char *payload = json_dumps(event, JSON_COMPACT);
    struct buf text = buf_with_limit(4 * KIB);
    buf_printf(&text,
               "The workflow %.*s gave its fallback reply to tenant %.*s, after %.*s (%.*s).",
               SPAN_ARG(call->caller.workflow_name), SPAN_ARG(call->caller.tenant),
               SPAN_ARG(call->ending.error_code), SPAN_ARG(id));
    if (payload)
        notifier_send(call->worker->notifier, call->config, webhook, id, span_of(payload),
                      buf_span(&text));
    buf_free(&text);
    free(payload);
    json_decref(event);
}

bool fallback_answer(const struct call *call, int64_t now) {
    if (!is_allowed(call))
        return false;
    const struct fallback_reply *reply = &call->budget->fallback_reply;
    struct buf *answer = &call->worker->output;
    char text[REQUEST_ID_TEXT_SIZE];
    struct span id = request_id_format(call->id, text);
    buf_clear(answer);
    canned_write(call->api, call->request.facts.stream, call->request.facts.wants_usage,
                 SPAN(FALLBACK_MODEL), id, call_unix_s(call), span_of(reply->text), answer);
    if (answer->failed)
        return false;
    if (reply->notify)
        notify(call, reply->notify, id);
    struct answer_labels labels = call_labels(call);
    labels.model = SPAN(FALLBACK_MODEL);
    labels.degraded |= DEGRADED_BIT(DEGRADED_FALLBACK_REPLY);
    deliver_ready_answer(call, buf_span(answer), labels, now);
    return true;
}
