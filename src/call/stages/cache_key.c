/* Which calls may be cached, and what must be equal for two of them to share an answer. */
#include "call/item.h"
#include "call/stages/cache.h"
#include "services/cache/scope.h"
#include "services/upstream/upstream_headers.h"

/* Hashing more would hold up the other calls on this loop. */
#define BODY_MAX (4 * MIB)

const char *cache_key_obstacle(const struct call *call, bool *reads) {
    const char *objection = call_cache_objection(call, reads);
    const char *missing =
        scope_missing(call->budget->cache.scope, call->caller.role, call->caller.user);
    if (objection || missing)
        return objection ? objection : missing;
    if (call->request.facts.pins.any)
        return "pinned";
    if (call->request.facts.hosted_tools)
        return "hosted_tools";
    if (call->api == API_RESPONSES &&
        !jnode_has_type(jnode_get(call_request_json(call), "store"), J_FALSE))
        return "stored_response";
    return call->request.body.len > BODY_MAX ? "too_large" : NULL;
}

static void add_model(struct hasher *h, const struct call *call, const struct model *model) {
    const struct http_head *head = call->http->head;
    hasher_add(h, span_of(model->upstream_name));
    hasher_add_number(h, model->name ? model->fingerprint : model->upstream->fingerprint);
    for (size_t i = 0; i < head->header_count; i++) {
        if (upstream_headers_can_matter(model->upstream, head->headers[i].name)) {
            hasher_add(h, head->headers[i].name);
            hasher_add(h, head->headers[i].value);
        }
    }
    hasher_add(h, SPAN_NONE);
}

static void add_models(struct hasher *h, const struct call *call) {
    const struct model *const *models = call->budget->models, *requested;
    size_t count = call->budget->model_count;
    if (count == 0) {
        requested = call_named_model(call);
        models = &requested;
        count = requested != NULL;
        /* Some keys may not use a model that is not configured, so they must not hit its answers.
         */
        const struct access_key *key = call->caller.key;
        hasher_add(h, span_of(key && requested && !requested->name ? key->id : NULL));
    } else {
        hasher_add(h, SPAN_NONE);
    }
    hasher_add_number(h, count);
    for (size_t i = 0; i < count; i++)
        add_model(h, call, models[i]);
}

bool cache_key_make(const struct call *call, const struct jnode *left_out, struct digest *key) {
    static const char *const ignored[] = {"stream", "stream_options", "user", "metadata"};
    const struct jnode *json = call_request_json(call);
    struct hasher *h = worker_hasher(call->worker);
    if (!json || !h)
        return false;
    hasher_start(h, "answer");
    scope_add(h, &call->budget->cache,
              &(struct asker){call->caller.tenant, call->caller.workflow_name, call->caller.role,
                              call->caller.user});
    hasher_add_number(h, call->api);
    const struct experiment *experiment = call->caller.workflow->experiment;
    if (experiment && call->rules.matched >> experiment->position & 1)
        hasher_add_number(h, (uint64_t)experiment->id);
    hasher_add(h, call->http->query);
    hasher_add_number(h, workflow_fingerprint(call->caller.workflow, call->rules.matched) +
                             item_fingerprint(call));
    add_models(h, call);
    hasher_add_json(h, json, &(struct omissions){ignored, COUNT(ignored), left_out});
    return hasher_finish(h, key);
}
