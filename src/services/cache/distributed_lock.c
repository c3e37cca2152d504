#include "services/cache/distributed_lock.h"

#include <openssl/rand.h>

enum { FIRST_BACKOFF_MS = 5, LONGEST_BACKOFF_MS = 50, RENEW_MS = 500 };

_Atomic size_t distributed_lock_followers;

static void set_following(struct distributed_lock *lock, bool follows) {
    distributed_lock_followers += (size_t)(follows - lock->follows);
    lock->follows = follows;
    lock->has_followed |= follows;
}

static struct span token_of(const struct distributed_lock *lock) {
    return (struct span){(const char *)&lock->token, sizeof lock->token};
}

static void renew_later(struct distributed_lock *lock) {
    timer_wake_by(lock->loop, &lock->renewal_timer, clock_after_ms(clock_now(), RENEW_MS));
}

static void renew(struct task *task) {
    struct distributed_lock *lock = CONTAINER_OF(task, struct distributed_lock, renewal);
    valkey_store_lead(&lock->store, &lock->key, token_of(lock), lock->query.lead_ms);
    renew_later(lock);
}

static void ask(struct distributed_lock *lock) {
    if (!lock->has_asked) {
        lock->lookup.wake = lock->poll_timer.wake = lock->wake;
        lock->renewal.run = renew;
        lock->renewal_timer.wake = &lock->renewal;
        lock->token.request = lock->request;
        lock->joins = lock->joins && RAND_bytes(lock->token.nonce, sizeof lock->token.nonce) == 1;
    }
    lock->has_asked = true;
    lock->ask_again_at = 0;
    lock->may_lead |= lock->joins;
    lock->query.token = lock->joins ? token_of(lock) : SPAN_NONE;
    valkey_store_look(&lock->store, &lock->lookup, &lock->key, &lock->query);
}

static enum remote_result follow(struct distributed_lock *lock, struct span token, int64_t now) {
    struct remote_token leader = {0};
    memcpy(&leader, token.at, MIN(token.len, sizeof leader));
    lock->may_lead = false;
    if (!digest_equal(&leader.request, &lock->request))
        return REMOTE_CONFLICT;
    set_following(lock, true);
    lock->backoff_ms = MIN(MAX(2 * lock->backoff_ms, FIRST_BACKOFF_MS), LONGEST_BACKOFF_MS);
    lock->ask_again_at = clock_after_ms(now, lock->backoff_ms);
    timer_wake_by(lock->loop, &lock->poll_timer, lock->ask_again_at);
    return REMOTE_FOLLOWING;
}

enum remote_result distributed_lock_advance(struct distributed_lock *lock, int64_t now) {
    if (now < lock->ask_again_at)
        return REMOTE_FOLLOWING;
    if (!lock->has_asked || lock->ask_again_at)
        ask(lock);
    if (lock->lookup.waits)
        return lock->follows ? REMOTE_FOLLOWING : REMOTE_ASKING;
    const redisReply *reply = lock->lookup.reply;
    struct span leader = valkey_store_leader(reply);
    lock->asked_at = valkey_store_asked_at(reply);
    if ((lock->goes_alone = span_is(leader, VALKEY_STORE_NO_LEADER)))
        leader.len = 0;
    if (leader.len && !span_equal(leader, token_of(lock)))
        return follow(lock, leader, now);
    set_following(lock, false);
    lock->may_lead = leader.len || (!reply && lock->joins);
    if (leader.len || (lock->may_lead && lock->is_patient))
        renew_later(lock);
    return REMOTE_ANSWERED;
}

void distributed_lock_stop_leading(struct distributed_lock *lock, bool hands_over) {
    if (lock->may_lead)
        valkey_store_lead(&lock->store, &lock->key, token_of(lock), hands_over ? 0 : NONE);
    lock->may_lead = false;
    task_cancel(&lock->renewal);
    timer_stop(lock->loop, &lock->renewal_timer);
}

void distributed_lock_release(struct distributed_lock *lock) {
    distributed_lock_stop_leading(lock, true);
    set_following(lock, false);
    valkey_request_end(&lock->lookup);
    timer_stop(lock->loop, &lock->poll_timer);
}
