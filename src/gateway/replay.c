#include "base/text.h"
#include "gateway/deliver.h"
#include "gateway/shared.h"

enum { KEPT_MS = 3600000 };

/* What the call's `claim` is part of. In a cluster, the call that leads on its node asks them all.
 */
struct claims {
    struct claim near;
    bool leads_here;
    struct far_claim far;
};

static struct claims *claims_of(const struct call *call) {
    return CONTAINER_OF(call->claim, struct claims, near);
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

static bool make_claim(struct call *call, struct span key) {
    if (!text_is_identifier(key))
        return call_fail(call, CODE_INVALID_REQUEST,
                         "Idempotency-Key must be text of at most %d bytes.", IDENTIFIER_MAX);
    struct claims *claims = arena_alloc(&call->arena, sizeof *claims);
    struct claim *claim = call->claim = claims ? &claims->near : NULL;
    if (claim)
        *claim = (struct claim){.loop = call->worker->loop,
                                .wake = &call->task,
                                .key = {.tenant = call->trace.tenant, .workflow = SPAN("")}};
    return (claim && take_digests(call, key, &claim->key.digest, &claim->request)) ||
           call_fail(call, CODE_OVERLOADED, "pacer is out of memory.");
}

static enum claim_result claim_far(struct call *call, int64_t now, struct recording **found) {
    struct far_claim *far = &claims_of(call)->far;
    if (!far->loop) {
        *far = shared_claim_of(call, call->claim, REPLAY_SHELVES, call->config->limits.idempotency);
        far->joins = far->is_patient = true;
        far->query.fresh_ms = far->query.usable_ms = KEPT_MS;
    }
    enum far_result result = far_claim_advance(far, now);
    if (result != FAR_ANSWERED)
        return result == FAR_CONFLICT ? CLAIM_CONFLICT : CLAIM_WAIT;
    if (!(*found = shelves_found(far->lookup.reply, 0, now)))
        return CLAIM_LEAD;
    if (digest_equal(&(*found)->request, &far->request))
        return CLAIM_FOUND;
    recording_release(*found);
    return CLAIM_CONFLICT;
}

static enum claim_result advance_claim(struct call *call, int64_t now, struct recording **found) {
    struct claims *claims = claims_of(call);
    enum claim_result result =
        claims->leads_here ? CLAIM_LEAD
                           : cache_claim(call->worker->replays, call->claim, INT64_MIN, now, found);
    claims->leads_here = result == CLAIM_LEAD;
    return claims->leads_here && call->worker->valkey ? claim_far(call, now, found) : result;
}

enum replay replay_claim(struct call *call) {
    struct span key = http_header(call->request->head, "idempotency-key");
    if (key.len == 0 || call->counting || call->recorded.limit)
        return REPLAY_NO;
    if (!call->claim && !make_claim(call, key))
        return REPLAY_REFUSED;
    int64_t now = clock_now();
    struct recording *recording;
    switch (advance_claim(call, now, &recording)) {
    case CLAIM_LEAD:
        call->recorded = buf_with_limit((size_t)call->config->limits.idempotency);
        return REPLAY_NO;
    case CLAIM_WAIT:
        return REPLAY_WAIT;
    case CLAIM_FOUND:
        send_recording(call, recording, now);
        recording_release(recording);
        return REPLAY_SENT;
    case CLAIM_CONFLICT:
        break;
    }
    call_fail(call, CODE_IDEMPOTENCY_CONFLICT,
              "This Idempotency-Key was used with another body, workflow or user. Use a new key "
              "for each new request.");
    return REPLAY_REFUSED;
}

/* An answer counts even if its own client left while taking it: that is who will ask again. */
static bool has_recorded_success(const struct call *call) {
    return call->recorded.limit && !call->recorded.failed && call->answered_at &&
           (!call->attempt || call->attempt->outcome == OUTCOME_OK) &&
           !(call->trace.degraded & DEGRADED_STAND_IN);
}

static void keep_answer(struct call *call) {
    struct cache *replays = call->worker->replays;
    int64_t now = clock_now();
    struct recording *answer =
        recording_new(&(struct recording){.made_at = now,
                                          .kept_until = clock_after_ms(now, KEPT_MS),
                                          .model = call->trace.model,
                                          .body = buf_span(&call->recorded),
                                          .request = call->claim->request});
    if (answer)
        cache_put(replays, &call->claim->key, answer, call->claim,
                  (size_t)call->config->limits.idempotency);
    if (answer && call->worker->valkey)
        shelves_put(&claims_of(call)->far.shelves, NULL, &call->claim->key, answer, NONE);
    cache_end_flight(replays, call->claim, answer, true);
    recording_release(answer);
}

void replay_release(struct call *call) {
    if (!call->claim)
        return;
    if (has_recorded_success(call))
        keep_answer(call);
    far_claim_release(&claims_of(call)->far);
    cache_release(call->worker->replays, call->claim);
    buf_free(&call->recorded);
    call->recorded.limit = 0;
    call->claim = NULL;
}
