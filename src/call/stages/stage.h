/* stage.h: the stages that a call passes before its first attempt. Loop thread only.
 * A stage writes its own part of the call, reads earlier ones, and calls no other stage. */
#pragma once
#include "call/call.h"
#include "services/cache/distributed_lock.h"

enum step { STEP_NEXT, STEP_WAIT, STEP_ANSWERED, STEP_FAILED /* after call_fail */ };

struct call_stage {
    /* After STEP_WAIT it runs again when the call is woken, and by `*due` if it has set that. */
    enum step (*advance)(const struct call *call, int64_t now, int64_t *due);
    /* What else ends a wait. With UNTIL_DUE_QUIETLY no keep-alive starts the response meanwhile. */
    enum { UNTIL_DUE_QUIETLY, UNTIL_DUE, UNTIL_FIRST_LIMIT, UNTIL_DEADLINE } waits;
    /* Runs for every call, whether or not it got this far, and maybe twice. May be NULL. */
    void (*end)(const struct call *call);
};

extern const struct call_stage rules_stage, idempotency_stage, run_stage, experiment_side_stage,
    quota_stage, classify_stage, experiment_stage, cache_stage, pack_stage, affinity_stage,
    input_size_stage, quota_input_stage;
/* In order, up to a NULL. */
extern const struct call_stage *const call_stages[];

static inline enum step step_if(bool succeeded) {
    return succeeded ? STEP_NEXT : STEP_FAILED;
}

/* What stages see of the response. Each does nothing for a call that its stage has not taken. */

/* The answer's body, or its next events, before the client gets them. */
void idempotency_read_answer(const struct call *call, struct span bytes);
void run_read_answer(const struct call *call, struct span bytes);
/* Once no attempt is to come; later calls do nothing. These go before the response's last write, as
 * the client's next call may reach another loop right after that. */
void reservation_settle(const struct call *call);
void run_settle(const struct call *call);
void idempotency_settle(const struct call *call);
/* Takes the answer of the call's attempt. `*whole` is absent if that was streamed, and is replaced
 * if the cache has the rest of it. False if the two parts do not fit together. */
MUST_USE bool caching_keep(const struct call *call, struct span *whole);
/* For a call that takes part in an experiment, once it has ended. */
void experiment_settle(const struct call *call, const struct call_result *result);
/* For a call that its client holds up: those who wait for it need not. */
void caching_step_aside(const struct call *call);
/* Answers a failed call with an expired entry, if that is allowed. */
bool caching_answer_stale(const struct call *call, int64_t now);

/* When to go on without Valkey's answer: a call keeps half of the time that it has left. */
static inline int64_t stage_valkey_deadline(const struct call *call, int64_t now) {
    return now + (call_limit_before_content(call).at - now) / 2;
}

/* The same for the registry, which waits for a disk. */
static inline int64_t stage_registry_deadline(const struct call *call, int64_t now) {
    enum { WAIT_MS_MAX = 5000 };
    return MIN(stage_valkey_deadline(call, now), clock_after_ms(now, WAIT_MS_MAX));
}

/* The same claim, before all nodes. It looks for that one key. */
static inline struct distributed_lock stage_distributed_lock(const struct call *call,
                                                             const struct claim *near,
                                                             const char *prefix, int64_t limit) {
    return (struct distributed_lock){
        .store = {call->worker->valkey, prefix, limit},
        .loop = near->loop,
        .wake = near->wake,
        .key = near->key,
        .request = near->request,
        .query = {&near->key.digest, 1,
                  .lead_ms = remote_lead_ms(call->state->commons->valkey->timeout_ms)}};
}
