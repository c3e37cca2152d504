#include "gateway/hints.h"

static bool takes_salt(const struct call *call, const struct model *model) {
    enum kind kind = model->upstream->kind;
    return !call->counting && (kind == KIND_VLLM || kind == KIND_SGLANG);
}

static bool steers_cache(const struct call *call) {
    return !call->counting && call->budget.prompt_cache == PROMPT_CACHE_AUTO;
}

/* Keyed, so that nobody can work out another tenant's, nor the provider a tenant's name. */
static struct span keyed_name(const struct call *call, struct span purpose, struct span detail,
                              char text[DIGEST_HEX_SIZE], struct jedit *edit) {
    const struct span fields[] = {purpose, call->trace.tenant, detail};
    struct digest digest = {0};
    edit->text.failed |=
        !digest_keyed(commons_secret(call->state->commons), fields, COUNT(fields), &digest);
    return digest_hex(&digest, text);
}

void hints_add(const struct call *call, const struct model *model, enum route route,
               const struct jnode *body, struct jedit *edit) {
    enum kind kind = model->upstream->kind;
    struct prefix_hints hints = {.marks_breakpoints = steers_cache(call) &&
                                                      route == ROUTE_MESSAGES &&
                                                      kind == KIND_ANTHROPIC};
    char text[DIGEST_HEX_SIZE];
    if (takes_salt(call, model)) {
        hints.salt =
            keyed_name(call, SPAN("salt"), jnode_inner(jnode_get(body, "cache_salt")), text, edit);
    } else if (steers_cache(call) && (kind == KIND_OPENAI || kind == KIND_AZURE) &&
               (route == ROUTE_CHAT || route == ROUTE_RESPONSES)) {
        uint64_t opening = prefix_opening(route, body);
        hints.cache_key =
            keyed_name(call, call->trace.workflow,
                       (struct span){(const char *)&opening, sizeof opening}, text, edit);
    }
    prefix_edit(body, &hints, edit);
}

void hints_add_to_text(const struct call *call, const struct model *model, enum route route,
                       struct buf *body) {
    if (body->failed || (!takes_salt(call, model) && !steers_cache(call)))
        return;
    const struct jnode *json = jdoc_scan(&call->worker->translated_doc, buf_span(body));
    struct buf edited = buf_with_limit(body->len + KIB);
    struct span parts[JEDIT_PARTS_MAX];
    struct jedit edit;
    jedit_init(&edit, buf_span(body), KIB);
    if (json)
        hints_add(call, model, route, json, &edit);
    size_t count = json ? jedit_finish(&edit, parts) : 0;
    for (size_t i = 0; i < count; i++)
        buf_add(&edited, parts[i]);
    edited.failed |= count == 0;
    jedit_free(&edit);
    buf_free(body);
    *body = edited;
}

/* Derived, as the quick hash is too weak to be trusted with the secret itself. */
static const struct digest *prompt_key(const struct digest *secret) {
    static _Thread_local struct digest key, made_from;
    if (!digest_equal(&made_from, secret)) {
        if (!digest_keyed(secret, &SPAN("system prompt"), 1, &key))
            return NULL;
        made_from = *secret;
    }
    return &key;
}

void hints_note_system_prompt(struct call *call) {
    if (call->body.len < PREFIX_SYSTEM_BYTES_MIN || call->trace.system_head != NONE)
        return;
    const struct digest *key = prompt_key(commons_secret(call->state->commons));
    struct prefix_ends ends;
    if (key && prefix_system_ends(call->route, call_request_json(call), key, &ends)) {
        call->trace.system_head = ends.head;
        call->trace.system_tail = ends.tail;
    }
}
