#include "services/cache/distributed_lock.h"

#include <openssl/rand.h>

enum { FIRST_REST_MS = 5, LONGEST_REST_MS = 50, RENEW_MS = 500 };

static struct span token_of(const struct far_claim *claim) {
    return (struct span){(const char *)&claim->token, sizeof claim->token};
}

static void renew_later(struct far_claim *claim) {
    timer_wake_by(claim->loop, &claim->renewal_timer, clock_after_ms(clock_now(), RENEW_MS));
}

static void renew(struct task *task) {
    struct far_claim *claim = CONTAINER_OF(task, struct far_claim, renewal);
    shelves_lead(&claim->shelves, &claim->key, token_of(claim), claim->query.lead_ms);
    renew_later(claim);
}

static void ask(struct far_claim *claim) {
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
    shelves_look(&claim->shelves, &claim->lookup, &claim->key, &claim->query);
}

static enum far_result follow(struct far_claim *claim, struct span token, int64_t now) {
    struct far_token leader = {0};
    memcpy(&leader, token.at, MIN(token.len, sizeof leader));
    claim->may_lead = false;
    if (!digest_equal(&leader.request, &claim->request))
        return FAR_CONFLICT;
    claim->follows = true;
    claim->rest_ms = MIN(MAX(2 * claim->rest_ms, FIRST_REST_MS), LONGEST_REST_MS);
    claim->ask_again_at = clock_after_ms(now, claim->rest_ms);
    timer_wake_by(claim->loop, &claim->poll_timer, claim->ask_again_at);
    return FAR_FOLLOWING;
}

enum far_result far_claim_advance(struct far_claim *claim, int64_t now) {
    if (now < claim->ask_again_at)
        return FAR_FOLLOWING;
    if (!claim->has_asked || claim->ask_again_at)
        ask(claim);
    if (claim->lookup.waits)
        return claim->follows ? FAR_FOLLOWING : FAR_ASKING;
    const redisReply *reply = claim->lookup.reply;
    struct span leader = shelves_leader(reply);
    claim->asked_at = shelves_asked_at(reply);
    if ((claim->goes_alone = span_is(leader, SHELVES_NO_LEADER)))
        leader.len = 0;
    if (leader.len && !span_equal(leader, token_of(claim)))
        return follow(claim, leader, now);
    claim->may_lead = leader.len || (!reply && claim->joins);
    if (leader.len || (claim->may_lead && claim->is_patient))
        renew_later(claim);
    return FAR_ANSWERED;
}

void far_claim_stop_leading(struct far_claim *claim, bool hands_over) {
    if (claim->may_lead)
        shelves_lead(&claim->shelves, &claim->key, token_of(claim), hands_over ? 0 : NONE);
    claim->may_lead = false;
    task_cancel(&claim->renewal);
    timer_stop(claim->loop, &claim->renewal_timer);
}

void far_claim_release(struct far_claim *claim) {
    far_claim_stop_leading(claim, true);
    valkey_request_end(&claim->lookup);
    timer_stop(claim->loop, &claim->poll_timer);
}
