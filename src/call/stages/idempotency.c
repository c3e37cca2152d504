/* A call's Idempotency-Key. Answers are kept in memory or in Valkey, for a while. The key itself is
 * stored before the call is sent, and is given up only if a repeat can do no harm. */
#include <openssl/rand.h>

#include "call/response/deliver.h"
#include "call/stages/stage.h"
#include "call/write_barrier.h"
#include "lib/base/text.h"

enum {
    ANSWER_KEPT_MS = 3600000,
    KEY_KEPT_MS = 24 * 3600000,
    REQUEST_BYTES = 16, /* of a stored value. The rest is random, and says whose claim it is */
};

/* The call that leads on its node asks the other nodes, and the
 * one that leads them all stores the key. */
struct claims {
    struct claim near;
    enum { LEADS_NOWHERE, LEADS_HERE, LEADS_ALL } lead;
    struct distributed_lock remote;
    /* In Valkey: the answer's key; and without PostgreSQL, that of a mark that the call was sent.
     */
    struct digest remote_keys[2];
    struct registry_entry own;
    struct registry_query *stored;
    int64_t give_up_at;
    struct buf recorded; /* the answer; it has a limit while the call leads */
};

/* The credential is part of the key, so that one caller cannot read another's answer. */
static bool take_digests(const struct call *call, struct span key, struct digest *who,
                         struct digest *what) {
    const struct http_head *head = call->http->head;
    const struct span identity[] = {key,
                                    call->caller.tenant,
                                    span_of(api_names[call->api]),
                                    http_header(head, "authorization"),
                                    http_header(head, "x-api-key"),
                                    http_header(head, "api-key")};
    const struct span request[] = {call->request.body, call->http->query,
                                   call->caller.workflow_name, call->caller.user,
                                   call->caller.role};
    return digest_fields(identity, COUNT(identity), who) &&
           digest_fields(request, COUNT(request), what);
}

static struct span bytes_of(const struct digest *digest) {
    return (struct span){(const char *)digest->bytes, sizeof digest->bytes};
}

/* The request is hashed under the key, which the registry does not store. */
static bool describe_claim(struct claims *claims) {
    const struct claim *near = &claims->near;
    struct span request = bytes_of(&near->request);
    struct registry_entry *own = &claims->own;
    *own = (struct registry_entry){near->key.digest, .kind = REGISTRY_IDEMPOTENCY};
    claims->remote_keys[0] = own->key;
    return digest_keyed(&own->key, &SPAN("sent"), 1, &claims->remote_keys[1]) &&
           digest_keyed(&own->key, &request, 1, &own->value) &&
           RAND_bytes(own->value.bytes + REQUEST_BYTES, sizeof own->value - REQUEST_BYTES) == 1;
}

/* NULL after call_fail. */
static struct claims *make_claim(const struct call *call, struct span key) {
    if (!text_is_identifier(key)) {
        call_fail(call, CODE_INVALID_REQUEST, "Idempotency-Key must be text of at most %d bytes.",
                  IDENTIFIER_MAX);
        return NULL;
    }
    struct claim near = {.loop = call->worker->loop,
                         .wake = call->task,
                         .key = {.tenant = call->caller.tenant, .workflow = SPAN("")}};
    struct claims *claims = take_digests(call, key, &near.key.digest, &near.request)
                                ? arena_alloc(call->arena, sizeof *claims)
                                : NULL;
    if (claims)
        claims->near = near;
    else
        call_lack_memory(call);
    return *OWN(call, idempotency) = claims;
}

static bool marks_in_valkey(const struct call *call) {
    return call->worker->valkey && !call->worker->first_config->cluster.postgres;
}

static struct cache_key mark_of(const struct claims *claims) {
    return (struct cache_key){claims->remote_keys[1], claims->near.key.tenant, SPAN("")};
}

static enum step refuse_conflict(const struct call *call) {
    call_fail(call, CODE_IDEMPOTENCY_CONFLICT,
              "This Idempotency-Key was used with another body, workflow or user. Use a new key "
              "for each new request.");
    return STEP_FAILED;
}

static enum step refuse_repeat(const struct call *call, const struct digest *stored) {
    if (memcmp(stored->bytes, call->idempotency->own.value.bytes, REQUEST_BYTES) != 0)
        return refuse_conflict(call);
    call_fail(call, CODE_ANSWER_GONE,
              "A call with this Idempotency-Key has been sent already, and pacer does not have its "
              "answer. It may have been carried out. To send it again, use a new key.");
    return STEP_FAILED;
}

/* Takes the reference. */
static enum step send_found(const struct call *call, struct cache_entry *found, int64_t now) {
    bool is_same = digest_equal(&found->request, &call->idempotency->near.request);
    if (is_same)
        deliver_ready_answer(call, found->body, call_labels_of_entry(call, found), now);
    cache_entry_release(found);
    return is_same ? STEP_ANSWERED : refuse_conflict(call);
}

/* These three give STEP_NEXT if the call leads. */
static enum step claim_here(const struct call *call, int64_t now) {
    struct cache_entry *found;
    switch (cache_claim(call->worker->idempotent_answers, &call->idempotency->near, INT64_MIN, now,
                        &found)) {
    case CLAIM_WAIT:
        return STEP_WAIT;
    case CLAIM_FOUND:
        return send_found(call, found, now);
    case CLAIM_CONFLICT:
        return refuse_conflict(call);
    case CLAIM_LEAD:
        break;
    }
    return step_if(describe_claim(call->idempotency) || call_lack_memory(call));
}

static enum step claim_remote(const struct call *call, int64_t now) {
    struct claims *claims = call->idempotency;
    struct distributed_lock *remote = &claims->remote;
    if (!remote->loop) {
        *remote = stage_distributed_lock(call, &call->idempotency->near, IDEMPOTENCY_NAMESPACE,
                                         call->config->limits.idempotency);
        remote->joins = remote->is_patient = true;
        remote->query.digests = claims->remote_keys;
        remote->query.count = 1 + marks_in_valkey(call);
        remote->query.fresh_ms = remote->query.usable_ms = KEY_KEPT_MS;
    }
    enum remote_result result = distributed_lock_advance(remote, now);
    if (result != REMOTE_ANSWERED)
        return result == REMOTE_CONFLICT ? refuse_conflict(call) : STEP_WAIT;
    struct cache_entry *found = valkey_store_found(remote->lookup.reply, 0, now);
    if (found)
        return send_found(call, found, now);
    if (!(found = valkey_store_found(remote->lookup.reply, 1, now)))
        return STEP_NEXT;
    enum step refused = refuse_repeat(call, &found->request);
    cache_entry_release(found);
    return refused;
}

static enum step claim_stored(const struct call *call, int64_t now, int64_t *due) {
    struct claims *claims = call->idempotency;
    const struct registry_entry *stored;
    if (!claims->give_up_at) {
        claims->give_up_at = stage_registry_deadline(call, now);
        claims->own.expires_us = clock_unix_us() + KEY_KEPT_MS * INT64_C(1000);
        claims->stored = registry_ask(call->worker->registry, REGISTRY_CLAIM, &claims->own, 1,
                                      call->worker->loop, call->task);
    }
    enum registry_result result = registry_result(claims->stored, &stored);
    if (result == REGISTRY_ANSWERED)
        return stored->is_found ? refuse_repeat(call, &stored->value) : STEP_NEXT;
    if (result == REGISTRY_WAITING && now < claims->give_up_at) {
        *due = claims->give_up_at;
        return STEP_WAIT;
    }
    call_fail(call, CODE_OVERLOADED,
              "pacer cannot store this Idempotency-Key now, so it has not sent the call. Try "
              "again.");
    return STEP_FAILED;
}

static void mark_sent(const struct call *call) {
    struct claims *claims = call->idempotency;
    struct cache_key mark = mark_of(claims);
    valkey_store_put(
        &claims->remote.store, NULL, &mark,
        &(struct cache_entry){.kept_until = KEY_KEPT_MS * NS_PER_MS, .request = claims->own.value},
        NONE);
    valkey_flush(call->worker->valkey);
}

static void unmark_sent(const struct call *call) {
    struct cache_key mark = mark_of(call->idempotency);
    valkey_store_remove(&call->idempotency->remote.store, NULL, &mark);
}

static enum step advance(const struct call *call, int64_t now, int64_t *due) {
    struct span key = http_header(call->http->head, "idempotency-key");
    if (key.len == 0 || call->counting)
        return STEP_NEXT;
    struct claims *claims = call->idempotency ? call->idempotency : make_claim(call, key);
    if (!claims)
        return STEP_FAILED;
    enum step step;
    if (claims->lead == LEADS_NOWHERE) {
        if ((step = claim_here(call, now)) != STEP_NEXT)
            return step;
        claims->lead = call->worker->valkey ? LEADS_HERE : LEADS_ALL;
    }
    if (claims->lead == LEADS_HERE) {
        if ((step = claim_remote(call, now)) != STEP_NEXT)
            return step;
        claims->lead = LEADS_ALL;
    }
    if ((step = claim_stored(call, now, due)) != STEP_NEXT)
        return step;
    if (marks_in_valkey(call) &&
        call->request.facts.hosted_tools) /* else a dead node's is taken over */
        mark_sent(call);
    claims->recorded = buf_with_limit((size_t)call->config->limits.idempotency);
    return STEP_NEXT;
}

void idempotency_read_answer(const struct call *call, struct span bytes) {
    if (call->idempotency && call->idempotency->recorded.limit)
        buf_add(&call->idempotency->recorded, bytes);
}

/* An answer counts even if its own client left while taking it: that is who will ask again. */
static bool has_succeeded(const struct call *call) {
    return call->response.answered_at && (!call->attempt || call->attempt->outcome == OUTCOME_OK) &&
           !(call_labels(call).degraded & DEGRADED_STAND_IN);
}

/* A failed call is as safe to repeat as pacer's own retries are. None follows one that may have
 * acted, so the latest attempt speaks for all. */
static bool must_not_be_repeated(const struct call *call) {
    return call->attempt && (has_succeeded(call) || attempt_may_have_acted(call->attempt));
}

static void keep_answer(const struct call *call) {
    struct cache *answers = call->worker->idempotent_answers;
    struct claims *claims = call->idempotency;
    int64_t now = clock_now();
    struct cache_entry parts = {.made_at = now,
                                .kept_until = clock_after_ms(now, ANSWER_KEPT_MS),
                                .body = buf_span(&claims->recorded),
                                .request = claims->near.request};
    call_label_entry(call, &parts);
    struct cache_entry *answer = cache_entry_new(&parts);
    if (answer)
        cache_put(answers, &claims->near.key, answer, &claims->near,
                  (size_t)call->config->limits.idempotency);
    if (answer && call->worker->valkey)
        valkey_store_put(&claims->remote.store, NULL, &claims->near.key, answer, NONE);
    cache_end_flight(answers, &claims->near, answer, true);
    cache_entry_release(answer);
}

static void end(const struct call *call) {
    if (!call->idempotency)
        return;
    struct claims *claims = call->idempotency;
    bool has_led = claims->recorded.limit, keeps_key = has_led && must_not_be_repeated(call);
    registry_release(claims->stored, keeps_key); /* before a follower can claim it */
    if (has_led && marks_in_valkey(call))
        (keeps_key ? mark_sent : unmark_sent)(call);
    if (has_led && !claims->recorded.failed && has_succeeded(call))
        keep_answer(call);
    distributed_lock_release(&claims->remote);
    cache_release(call->worker->idempotent_answers, &claims->near);
    buf_free(&claims->recorded);
    *OWN(call, idempotency) = NULL;
}

/* The client may repeat or correct its call as soon as it has the response. */
void idempotency_settle(const struct call *call) {
    const struct claims *claims = call->idempotency;
    if (!claims || !claims->recorded.limit)
        return;
    if (claims->remote.may_lead)
        write_barrier_valkey(call);
    if (call->worker->first_config->cluster.postgres && !must_not_be_repeated(call))
        write_barrier_registry(call);
    end(call);
}

/* A follower gets the answer only once that is whole, so only the deadline can apply. */
const struct call_stage idempotency_stage = {advance, UNTIL_DEADLINE, end};
