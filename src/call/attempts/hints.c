#include "call/attempts/hints.h"

static bool steers_cache(const struct call *call) {
    return !call->counting && call->budget->prompt_cache == PROMPT_CACHE_AUTO;
}

/* Keyed, so that nobody can work out another tenant's, nor the provider a tenant's name. */
static struct span keyed_name(const struct call *call, struct span purpose, struct span detail,
                              char text[DIGEST_HEX_SIZE], struct jedit *edit) {
    const struct span fields[] = {purpose, call->caller.tenant, detail};
    struct digest digest = {0};
    edit->text.failed |=
        !digest_keyed(commons_secret(call->state->commons), fields, COUNT(fields), &digest);
    return digest_hex(&digest, text);
}

unsigned hints_add(const struct call *call, const struct model *model, enum api api,
                   struct request_shape *shape, const struct jnode *body, struct jedit *edit) {
    const struct provider *provider = provider_of(model->upstream);
    unsigned without = shape->without;
    struct prefix_hints hints = {.marks_breakpoints = steers_cache(call) && api == API_MESSAGES &&
                                                      provider_takes_cache_marks(model) &&
                                                      !(without & EDIT_BIT(EDIT_CACHE_MARKS))};
    char text[DIGEST_HEX_SIZE];
    if (shape->asks_flex)
        buf_add_text(jedit_set(edit, body, "service_tier"), "\"flex\"");
    if (provider->takes_cache_salt && !call->counting) {
        const struct jnode *callers = call->request.body.at ? call_request_json(call) : NULL;
        hints.salt = keyed_name(call, SPAN("salt"), jnode_inner(jnode_get(callers, "cache_salt")),
                                text, edit);
        /* vLLM before August 2026 ignores that member on Messages, and says nothing. Its cache
         * matches from the first token on, so a tag in front parts two tenants as well. */
        if (api == API_MESSAGES && !span_is(call->caller.tenant, "default"))
            memcpy(shape->tenant_tag, hints.salt.at, sizeof shape->tenant_tag - 1);
    } else if (steers_cache(call) && !(without & EDIT_BIT(EDIT_CACHE_KEY)) &&
               provider->takes_cache_key && (api == API_CHAT || api == API_RESPONSES)) {
        uint64_t opening = prefix_opening(api, body);
        hints.cache_key =
            keyed_name(call, call->caller.workflow_name,
                       (struct span){(const char *)&opening, sizeof opening}, text, edit);
    }
    return prefix_edit(body, &hints, edit);
}
