#include "services/cache/distributed_lock.h"

#include <openssl/rand.h>

enum { FIRST_REST_MS = 5, LONGEST_REST_MS = 50, RENEW_MS = 500 };

static struct span token_of(const struct distributed_lock *claim) {
    return (struct span){(const char *)&claim->token, sizeof claim->token};
}

static void renew_later(struct distributed_lock *claim) {
    timer_wake_by(claim->loop, &claim->renewal_timer, clock_after_ms(clock_now(), RENEW_MS));
}

static void renew(struct task *task) {
    struct distributed_lock *claim = CONTAINER_OF(task, struct distributed_lock, renewal);
    valkey_store_lead(&claim->store, &claim->key, token_of(claim), claim->query.lead_ms);
    renew_later(claim);
}

static void ask(struct distributed_lock *claim) {
    if (!claim->has_asked) {
        claim->lookup.wake = claim->poll_timer.wake = claim->wake;
        claim->renewal.run = renew;
        claim->renewal_timer.wake = &claim->renewal;
        claim->token.request = claim->request;
        claim->joins =
            claim->joins && RAND_bytes(claim->token.nonce, sizeof claim->token.nonce) == 1;
    }
    claim->has_asked = true;
    claim->ask_again_at = 0;
    claim->may_lead |= claim->joins;
    claim->query.token = claim->joins ? token_of(claim) : SPAN_NONE;
    valkey_store_look(&claim->store, &claim->lookup, &claim->key, &claim->query);
}

static enum remote_result follow(struct distributed_lock *claim, struct span token, int64_t now) {
    struct remote_token leader = {0};
    memcpy(&leader, token.at, MIN(token.len, sizeof leader));
    claim->may_lead = false;
    if (!digest_equal(&leader.request, &claim->request))
        return REMOTE_CONFLICT;
    claim->follows = true;
    claim->rest_ms = MIN(MAX(2 * claim->rest_ms, FIRST_REST_MS), LONGEST_REST_MS);
    claim->ask_again_at = clock_after_ms(now, claim->rest_ms);
    timer_wake_by(claim->loop, &claim->poll_timer, claim->ask_again_at);
    return REMOTE_FOLLOWING;
}

enum remote_result distributed_lock_advance(struct distributed_lock *claim, int64_t now) {
    if (now < claim->ask_again_at)
        return REMOTE_FOLLOWING;
    if (!claim->has_asked || claim->ask_again_at)
        ask(claim);
    if (claim->lookup.waits)
        return claim->follows ? REMOTE_FOLLOWING : REMOTE_ASKING;
    const redisReply *reply = claim->lookup.reply;
    struct span leader = valkey_store_leader(reply);
    claim->asked_at = valkey_store_asked_at(reply);
    if ((claim->goes_alone = span_is(leader, VALKEY_STORE_NO_LEADER)))
        leader.len = 0;
    if (leader.len && !span_equal(leader, token_of(claim)))
        return follow(claim, leader, now);
    claim->may_lead = leader.len || (!reply && claim->joins);
    if (leader.len || (claim->may_lead && claim->is_patient))
        renew_later(claim);
    return REMOTE_ANSWERED;
}

void distributed_lock_stop_leading(struct distributed_lock *claim, bool hands_over) {
    if (claim->may_lead)
        valkey_store_lead(&claim->store, &claim->key, token_of(claim), hands_over ? 0 : NONE);
    claim->may_lead = false;
    task_cancel(&claim->renewal);
    timer_stop(claim->loop, &claim->renewal_timer);
}

void distributed_lock_release(struct distributed_lock *claim) {
    distributed_lock_stop_leading(claim, true);
    valkey_request_end(&claim->lookup);
    timer_stop(claim->loop, &claim->poll_timer);
}
