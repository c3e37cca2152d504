/* Claims items, and turns the attempts that come back into results or retries. */
#include <math.h>

#include "core/api/api_error.h"
#include "core/policy/quota/quota.h"
#include "features/jobs/attempt.h"
#include "features/jobs/lifecycle.h"

enum {
    ITEM_ATTEMPTS_MAX = 2 * JOB_PARALLEL_MAX, /* so that one tenant leaves half to the others */
    JOBS_A_TURN = 64,
    UNSENT_REST_MS = 100,
};
_Static_assert((int)JOB_WAIT_KINDS == SETBACK_NONE, "a count for each kind of wait");
#define ITEM_ATTEMPT_BYTES_MAX (256 * MIB)
/* A file of long lines must not come into memory whole. */
#define TENANT_BATCH_BYTES_MAX (8 * MIB)

bool dispatch_has_room(const struct job_runner *runner) {
    return runner->attempt_count - runner->ended_count < ITEM_ATTEMPTS_MAX &&
           runner->attempt_bytes < ITEM_ATTEMPT_BYTES_MAX;
}

static void add_result(struct job_runner *runner, struct job *job, const struct job_result *result,
                       int64_t request_bytes) {
    int64_t result_bytes = job_result_bytes(result);
    job_result_insert(&runner->db, job, result);
    job->kept_bytes += result_bytes;
    job->request_bytes -= request_bytes;
    runner->stored_bytes += result_bytes - request_bytes;
    job->claimed--;
    job->done++;
    job->failed += result->status != 200;
    job->withheld += result->withheld;
    job->last_done_us = runner->now_us;
}

static void add_use(struct job *job, const struct item *item) {
    job->cost_nanos = quota_add(job->cost_nanos, quota_nanos(item->cost_usd));
    job->unpriced += isnan(item->cost_usd) != 0;
    job->input_tokens = quota_add(job->input_tokens, item->input_tokens);
    job->output_tokens = quota_add(job->output_tokens, item->output_tokens);
    job->cached_tokens = quota_add(job->cached_tokens, item->cached_tokens);
    job->reasoning_tokens = quota_add(job->reasoning_tokens, item->reasoning_tokens);
}

static bool finish(struct job_runner *runner, struct job *job, const struct item_attempt *attempt) {
    const struct job_claim *claim = &attempt->claim;
    if (!job_claim_finish(&runner->db, job, claim))
        return false;
    struct job_result result = {.item = claim->item,
                                .status = attempt->status,
                                .withheld = attempt->approval_ms != NONE,
                                .request_id = attempt->item.request_id,
                                .degraded = attempt->status == 200 ? attempt->item.degraded : 0,
                                .error_code = span_of(attempt->item.error_code),
                                .custom_id = buf_span(&attempt->custom_id),
                                .tool_calls = buf_span(&attempt->tool_calls),
                                .body = buf_span(&attempt->answer)};
    result.error_code = span_head(result.error_code, JOB_CODE_SIZE - 1);
    add_result(runner, job, &result, attempt->request_bytes);
    job->approval_ms = tighter_limit(job->approval_ms, attempt->approval_ms);
    struct job_pace pace = {job->pace_us, job->pace_samples};
    if (claim->width)
        job_pace_add(&pace, runner->now_us - claim->since_us, claim->width);
    job->pace_us = pace.us;
    job->pace_samples = pace.samples;
    if (attempt->status == 200) {
        job->answered_claim_us = MAX(job->answered_claim_us, attempt->sent_us);
        job->settings = attempt->item.settings;
        lifecycle_end_wait(job);
    }
    return true;
}

static bool is_last_strike(const struct job_runner *runner, const struct job *job,
                           struct job_claim *claim) {
    claim->failed_us = claim->failed_us ? claim->failed_us : runner->now_us;
    claim->strikes += job_is_strike(&(struct strike_facts){
        claim->since_us, claim->failed_us, job->answered_claim_us, job->done == job->total - 1});
    return claim->strikes >= JOB_STRIKES;
}

static bool rest_or_give_up(struct job_runner *runner, struct job *job,
                            const struct item_attempt *attempt) {
    const struct item *item = &attempt->item;
    struct job_claim claim = attempt->claim;
    if (item->may_be_cause && is_last_strike(runner, job, &claim))
        return finish(runner, job, attempt);
    int64_t gap_us = job->stalled_us == NONE ? 0 : runner->now_us - job->stalled_us;
    struct setback_facts facts = {.kind = item->setback,
                                  .tries = ++claim.tries,
                                  .waited_us = job->waited_us[item->setback] +
                                               job_wait_counted_us(item->setback, gap_us),
                                  .retry_after_ms = item->retry_after_ms,
                                  .jitter = random_unit(&runner->random)};
    int64_t rest_ms = job_item_rest_ms(&facts);
    claim.width = job_is_held_up(job) ? 0 : claim.width;
    if (rest_ms == NONE
            ? !finish(runner, job, attempt)
            : !job_claim_rest(&runner->db, job, &claim, runner->now_us + rest_ms * 1000))
        return false;
    job->given_up += rest_ms == NONE;
    job->waited_us[item->setback] = facts.waited_us;
    job->stalled_us = runner->now_us;
    JOB_SET(job->setback, span_of(item->error_code));
    return true;
}

/* A script waits for its batch, whose window is too short to outlast a spend limit. */
static bool is_final(const struct item_attempt *attempt) {
    return attempt->item.setback == SETBACK_NONE ||
           (attempt->is_of_batch &&
            strcmp(attempt->item.error_code, code_name(CODE_SPEND_LIMIT_REACHED)) == 0);
}

/* False if the claim was no longer held. */
static bool judge(struct job_runner *runner, struct job *job, const struct item_attempt *attempt) {
    struct job_claim claim = attempt->claim;
    if (attempt->status && !attempt->item.lacks_key)
        return is_final(attempt) ? finish(runner, job, attempt)
                                 : rest_or_give_up(runner, job, attempt);
    claim.width = attempt->item.lacks_key ? 0 : claim.width;
    if (!job_claim_rest(&runner->db, job, &claim, runner->now_us + UNSENT_REST_MS * 1000L))
        return false;
    if (attempt->item.lacks_key && !job->outlives_key)
        lifecycle_pause(runner, job);
    return true;
}

void dispatch_record(struct job_runner *runner) {
    struct job job;
    bool has_job = false;
    LIST_EACH(link, &runner->attempts) {
        const struct item_attempt *attempt = CONTAINER_OF(link, struct item_attempt, link);
        if (attempt->stage != ATTEMPT_ENDED)
            continue;
        if (!has_job || strcmp(job.id, attempt->job) != 0) {
            if (has_job)
                lifecycle_save(runner, &job);
            has_job = job_load(&runner->db, span_of(attempt->job), &job);
        }
        if (has_job && (judge(runner, &job, attempt) || attempt->was_cancelled))
            add_use(&job, &attempt->item);
    }
    if (has_job)
        lifecycle_save(runner, &job);
}

static void give_up_as_unknown(struct job_runner *runner, struct job *job,
                               const struct job_claim *claim, const struct job_request *request) {
    struct buf answer = buf_with_limit(4 * KIB);
    struct job_result result = {.item = claim->item,
                                .status =
                                    item_attempt_add_unknown_outcome(&answer, request->target),
                                .error_code = span_of(code_name(CODE_OUTCOME_UNKNOWN)),
                                .custom_id = request->custom_id};
    result.body = buf_span(&answer);
    if (answer.failed)
        database_fail(&runner->db, DATABASE_NO_MEMORY);
    add_result(runner, job, &result, job_request_bytes(request));
    job_claim_finish(&runner->db, job, claim);
    buf_free(&answer);
}

static size_t slot_of(const struct job *job) {
    return span_hash(span_of(job->tenant)) % JOB_TENANT_SLOTS;
}

static size_t batch_bytes(const struct item_attempt *attempt) {
    return attempt->is_of_batch ? attempt->bytes : 0;
}

static void take(struct job_runner *runner, struct job *job, struct span head,
                 struct job_claim claim, bool lacks_room) {
    struct job_request request;
    struct item_attempt *attempt;
    claim.node = runner->node;
    claim.token = ++runner->last_token;
    job_claim_put(&runner->db, job, &claim);
    struct statement *row = job_requests_query(&runner->db, job, claim.item);
    if (!job_requests_step(row, &request)) {
        database_fail(&runner->db, DATABASE_BAD_ROW);
    } else if (claim.was_lost && request.traits & TRAIT_ACTS) {
        give_up_as_unknown(runner, job, &claim, &request);
    } else if ((attempt = item_attempt_new(runner, job, head, &request))) {
        attempt->claim = claim;
        attempt->item.lacks_room = lacks_room;
        attempt->tenant_slot = slot_of(job);
        list_append(&runner->attempts, &attempt->link);
        runner->attempt_count++;
        runner->attempt_bytes += attempt->bytes;
        runner->tenant_attempts[attempt->tenant_slot]++;
        runner->tenant_bytes[attempt->tenant_slot] += attempt->bytes;
        runner->tenant_batch_bytes[attempt->tenant_slot] += batch_bytes(attempt);
    } else {
        database_fail(&runner->db, DATABASE_NO_MEMORY);
    }
    statement_free(row);
}

static bool has_room_for(const struct job_runner *runner, const struct job *job) {
    return !runner->db.failed && dispatch_has_room(runner) &&
           runner->tenant_attempts[slot_of(job)] < JOB_PARALLEL_MAX &&
           runner->tenant_bytes[slot_of(job)] < ITEM_ATTEMPT_BYTES_MAX / 2 &&
           (!job->is_batch || runner->tenant_batch_bytes[slot_of(job)] < TENANT_BATCH_BYTES_MAX);
}

static void claim_of_job(struct job_runner *runner, struct job *job) {
    struct buf head = buf_with_limit(GIB);
    struct job_claim claim;
    bool lacks_room = storage_quota_check(runner, job->tenant, 0) != STORAGE_HAS_ROOM;
    job_load_head(&runner->db, job, &head);
    while (has_room_for(runner, job) &&
           job_claim_find_due(&runner->db, job, runner->now_us, &claim))
        take(runner, job, buf_span(&head), claim, lacks_room);
    int64_t room = MIN(JOB_PARALLEL_MAX - runner->tenant_attempts[slot_of(job)],
                       ITEM_ATTEMPTS_MAX - (runner->attempt_count - runner->ended_count));
    int64_t width = MIN(job->parallel, job->claimed + MIN(job->total - job->next_item, room));
    /* The first ones start all at once, into an empty queue, so they say little of the pace. */
    claim = (struct job_claim){.since_us = runner->now_us, .width = job->next_item ? width : 0};
    while (job->claimed < width && has_room_for(runner, job)) {
        claim.item = job->next_item++;
        job->claimed++;
        take(runner, job, buf_span(&head), claim, lacks_room);
    }
    if (job->state == JOB_QUEUED) {
        job->state = JOB_RUNNING;
        job->started_us = runner->now_us;
    }
    lifecycle_save(runner, job);
    buf_free(&head);
}

static void count_ended(struct job_runner *runner, int sign) {
    LIST_EACH(link, &runner->attempts) {
        const struct item_attempt *attempt = CONTAINER_OF(link, struct item_attempt, link);
        if (attempt->stage == ATTEMPT_ENDED)
            runner->tenant_attempts[attempt->tenant_slot] += (int16_t)sign;
    }
}

void dispatch_claim(struct job_runner *runner) {
    char ids[JOBS_A_TURN][JOB_ID_SIZE];
    size_t count = 0;
    struct job job;
    count_ended(runner, -1); /* they leave with this transaction */
    struct statement *rows = job_query_ready(&runner->db, runner->now_us, JOBS_A_TURN);
    for (; count < JOBS_A_TURN && job_step(rows, &job); count++)
        memcpy(ids[count], job.id, JOB_ID_SIZE);
    statement_free(rows);
    for (size_t i = 0; i < count && dispatch_has_room(runner); i++)
        if (job_load(&runner->db, span_of(ids[i]), &job) && has_room_for(runner, &job))
            claim_of_job(runner, &job);
    count_ended(runner, 1);
}

static void drop(struct job_runner *runner, struct item_attempt *attempt) {
    runner->attempt_count--;
    runner->ended_count -= attempt->stage == ATTEMPT_ENDED;
    runner->attempt_bytes -= attempt->bytes;
    runner->tenant_attempts[attempt->tenant_slot]--;
    runner->tenant_bytes[attempt->tenant_slot] -= attempt->bytes;
    runner->tenant_batch_bytes[attempt->tenant_slot] -= batch_bytes(attempt);
    link_remove(&attempt->link);
    item_attempt_release(attempt);
}

void dispatch_conclude(struct job_runner *runner, bool committed) {
    LIST_EACH(link, &runner->attempts) {
        struct item_attempt *attempt = CONTAINER_OF(link, struct item_attempt, link);
        if (attempt->stage == (committed ? ATTEMPT_ENDED : ATTEMPT_CLAIMED))
            drop(runner, attempt);
        else if (attempt->stage == ATTEMPT_CLAIMED)
            item_attempt_send(attempt);
    }
}

void dispatch_review(struct job_runner *runner) {
    struct statement *rows = job_claims_query(&runner->db, runner->node);
    int64_t token = statement_step(rows) ? statement_int(rows, 0) : NEVER;
    for (struct link *link = runner->attempts.next; !runner->db.failed;) {
        struct item_attempt *attempt =
            link == &runner->attempts ? NULL : CONTAINER_OF(link, struct item_attempt, link);
        int64_t held = attempt ? attempt->claim.token : NEVER;
        if (!attempt && token == NEVER)
            break;
        if (held < token)
            item_attempt_cancel(attempt);
        else if (token < held) /* left by a commit whose answer was lost */
            job_claim_release(&runner->db, runner->node, token);
        if (held <= token)
            link = link->next;
        if (token <= held)
            token = statement_step(rows) ? statement_int(rows, 0) : NEVER;
    }
    statement_free(rows);
    runner->must_review = runner->db.failed;
}

void dispatch_forget(struct job_runner *runner) {
    LIST_EACH(link, &runner->attempts)
        drop(runner, CONTAINER_OF(link, struct item_attempt, link));
}
