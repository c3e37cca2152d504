#include "base/text.h"
#include "gateway/deliver.h"

static void on_leader_ended(struct task *mail) {
    struct call *call = CONTAINER_OF(mail, struct call, claim.mail);
    call->claim.waits = false;
    loop_post(call->worker->loop, &call->task);
}

/* The credential is part of the key, so that one caller cannot read another's answer. */
static bool take_digests(const struct call *call, struct span key, struct digest *who,
                         struct digest *what) {
    const struct http_head *head = call->request->head;
    const struct span identity[] = {key,
                                    call->trace.tenant,
                                    span_of(route_names[call->route]),
                                    http_header(head, "authorization"),
                                    http_header(head, "x-api-key"),
                                    http_header(head, "api-key")};
    const struct span request[] = {call->body, call->request->query, call->trace.workflow,
                                   call->trace.user, call->trace.role};
    return digest_fields(identity, COUNT(identity), who) &&
           digest_fields(request, COUNT(request), what);
}

static void send_recording(struct call *call, const struct recording *recording, int64_t now) {
    struct trace *trace = &call->trace;
    trace->model = arena_copy(&call->arena, recording->model);
    trace->cache = CACHE_HIT;
    trace->cost_usd = trace->wasted_usd = 0;
    deliver_ready_answer(call, recording->body, now);
}

enum replay replay_claim(struct call *call) {
    struct span key = http_header(call->request->head, "idempotency-key");
    if (key.len == 0 || call->counting)
        return REPLAY_NO;
    if (call->claim.waits)
        return REPLAY_WAIT;
    if (!text_is_identifier(key)) {
        call_fail(call, CODE_INVALID_REQUEST, "Idempotency-Key must be text of at most %d bytes.",
                  IDENTIFIER_MAX);
        return REPLAY_REFUSED;
    }
    call->claim = (struct claim){.loop = call->worker->loop, .mail.run = on_leader_ended};
    call->recorded = buf_with_limit((size_t)call->config->limits.idempotency);
    int64_t now = clock_now();
    struct digest who, what;
    struct recording *recording;
    switch (take_digests(call, key, &who, &what)
                ? idempotency_claim(call->state->commons->idempotency, &who, &what, &call->claim,
                                    now, &recording)
                : CLAIM_NO_MEMORY) {
    case CLAIM_LEAD:
        return REPLAY_NO;
    case CLAIM_WAIT:
        return REPLAY_WAIT;
    case CLAIM_REPLAY:
        send_recording(call, recording, now);
        recording_release(recording);
        return REPLAY_SENT;
    case CLAIM_CONFLICT:
        call_fail(call, CODE_IDEMPOTENCY_CONFLICT,
                  "This Idempotency-Key was used with another body, workflow or user. Use a new "
                  "key for each new request.");
        return REPLAY_REFUSED;
    case CLAIM_NO_MEMORY:
        break;
    }
    call_fail(call, CODE_OVERLOADED, "pacer is out of memory.");
    return REPLAY_REFUSED;
}

/* An answer counts even if its own client left while taking it: that is who will ask again. */
void replay_release(struct call *call) {
    if (!call->claim.loop)
        return;
    bool succeeded = call->claim.led && call->answered_at && call->attempt &&
                     call->attempt->outcome == OUTCOME_OK && !call->recorded.failed &&
                     !(call->trace.degraded & DEGRADED_BIT(DEGRADED_FALLBACK_REPLY));
    idempotency_release(call->state->commons->idempotency, &call->claim,
                        succeeded ? recording_new(call->trace.model, buf_span(&call->recorded))
                                  : NULL,
                        (size_t)call->config->limits.idempotency, clock_now());
    buf_free(&call->recorded);
    call->claim.loop = NULL;
}
