#include "call/attempts/marks.h"

#include "call/call.h"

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

void marks_take(const struct call *call, struct prompt_marks *marks) {
    if (call->request.body.len < PROMPT_MARK_STEP || call->api == API_EMBEDDINGS)
        return;
    const struct digest *key = prompt_key(commons_secret(call->state->commons));
    if (key)
        prompt_marks_take(call->api, call_request_json(call), key, marks);
}
