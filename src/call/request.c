/* A call's body, and what is known of it. Stages that change the request do so through here. */
#include "call/call.h"
#include "call/kept_items.h"
#include "lib/base/text.h"

const struct jnode *call_request_json(const struct call *call) {
    struct worker *worker = call->worker;
    if (worker->request_doc_owner == call->id)
        return worker->request_doc.nodes;
    worker->request_doc.max_depth = (size_t)call->config->limits.json_depth;
    const struct jnode *json = jdoc_scan(&worker->request_doc, call->request.body);
    worker->request_doc_owner = json ? call->id : 0;
    return json;
}

static bool refuse_json(const struct call *call) {
    const struct jdoc *doc = &call->worker->request_doc;
    if (doc->fault == JFAULT_TOO_DEEP)
        return call_fail(call, CODE_INVALID_REQUEST,
                         "The request body is nested deeper than limits.json_depth (%zu), at byte "
                         "%zu. Flatten it, or raise the limit.",
                         doc->max_depth, doc->problem_offset);
    return call_fail(call, CODE_INVALID_REQUEST,
                     "The request body is not valid JSON: %s, at byte %zu.", doc->problem,
                     doc->problem_offset);
}

static bool take_name(const struct call *call, const char *what, const struct jnode *string,
                      struct span *label) {
    struct span text = call_keep_text(call, jnode_inner(string), IDENTIFIER_MAX + 4);
    if (string && !text_is_identifier(text))
        return explain_identifier(call, what, text);
    *label = text;
    return true;
}

/* Without room for the items, the references stay. */
static const struct jnode *restore_items(const struct call *call, const struct jnode *json) {
    struct buf body = buf_with_limit((size_t)call->config->limits.body);
    bool is_new = kept_items_restore(call, call->request.item_owner, json, &body) &&
                  call_request_rewrite(call, &body, false);
    buf_free(&body);
    return is_new ? call_request_json(call) : json;
}

bool call_request_parse(const struct call *call, struct span *user) {
    struct request *request = OWN(call, request);
    request->body = text_skip_bom(request->body);
    const struct jnode *json = call_request_json(call);
    if (!json)
        return refuse_json(call);
    if (call->worker->request_doc.has_wide_text && !text_is_utf8(request->body))
        return call_fail(call, CODE_INVALID_REQUEST, "The request body is not valid UTF-8.");
    if (call->api == API_RESPONSES && (request->item_owner = kept_items_owner(call, json)) &&
        !(json = restore_items(call, json)))
        return refuse_json(call);
    struct request_names names;
    struct error error;
    bool readable = request_read(call->api, json, &request->facts, &names, &error);
    request->facts.stream &= !call->counting;
    if (!take_name(call, "\"model\"", names.model, &request->model))
        return false;
    if (!(request->is_parsed = readable))
        return call_fail(call, CODE_INVALID_REQUEST, "%s", error.message);
    return user->at || take_name(call, "The user id", names.user, user);
}

void call_request_set_body(const struct call *call, struct span body) {
    OWN(call, request)->body = body;
    if (call->worker->request_doc_owner == call->id)
        call->worker->request_doc_owner = 0;
}

bool call_request_rewrite(const struct call *call, struct buf *body, bool edits_past) {
    if (body->failed || !http_exchange_replace_body(call->exchange, body))
        return false;
    call_request_set_body(call, call->http->body);
    OWN(call, request)->past_is_edited |= edits_past;
    return true;
}

void call_request_set_facts(const struct call *call, const struct request_facts *facts) {
    struct request_facts *own = &OWN(call, request)->facts;
    bool stream = own->stream;
    *own = *facts;
    own->stream = stream;
}

static bool has_directive(const struct http_head *head, const char *directive) {
    for (size_t i = 0; i < head->header_count; i++)
        if (span_is(head->headers[i].name, "cache-control"))
            for (struct span rest = head->headers[i].value; rest.len;)
                if (span_is_nocase(span_trim(span_cut(&rest, ',')), directive))
                    return true;
    return false;
}

const char *call_cache_objection(const struct call *call, bool *reads) {
    *reads = !has_directive(call->http->head, "no-cache");
    if (has_directive(call->http->head, "no-store"))
        return "no_store";
    return span_is(call->caller.risk, level_names[LEVEL_HIGH]) ? "high_risk" : NULL;
}
