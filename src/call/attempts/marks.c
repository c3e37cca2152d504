#include "call/attempts/marks.h"

#include "call/call.h"
#include "core/api/prompt_marks.h"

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

struct kept_marks marks_take(const struct call *call) {
    bool is_short = call->request.body.len < PROMPT_MARK_STEP || call->api == API_EMBEDDINGS;
    const struct digest *key = is_short ? NULL : prompt_key(commons_secret(call->state->commons));
    if (!key)
        return (struct kept_marks){0};
    struct prompt_marks marks = {0};
    prompt_marks_take(call->api, call_request_json(call), key, &marks);
    struct span hashes = {marks.hashes, marks.count * PROMPT_MARK_SIZE};
    return (struct kept_marks){hashes.len ? arena_copy(call->arena, hashes) : SPAN_NONE,
                               marks.bytes, marks.has_long_system, marks.system_head,
                               marks.system_tail};
}
