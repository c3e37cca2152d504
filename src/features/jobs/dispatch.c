/* Claims items, and turns the flights that come back into results or rests. */
#include <math.h>

#include "core/api/api_error.h"
#include "core/policy/quota/quota.h"
#include "features/jobs/item_attempt.h"
#include "features/jobs/lifecycle.h"
#include "features/jobs/storage_quota.h"

enum {
    FLIGHTS_MAX = 2 * JOB_PARALLEL_MAX, /* so that one tenant leaves half to the others */
    JOBS_A_TURN = 64,
    UNSENT_REST_MS = 100,
};
_Static_assert((int)JOB_WAIT_KINDS == SETBACK_NONE, "a count for each kind of wait");
#define FLIGHT_BYTES_MAX (256 * MIB)

bool dispatch_has_room(const struct office *office) {
    return office->flight_count - office->landed_count < FLIGHTS_MAX &&
           office->flight_bytes < FLIGHT_BYTES_MAX;
}

static void add_result(struct office *office, struct job *job, const struct job_result *result,
                       int64_t request_bytes) {
    int64_t result_bytes = job_result_insert(&office->db, job, result);
    job->kept_bytes += result_bytes;
    job->request_bytes -= request_bytes;
    office->stored_bytes += result_bytes - request_bytes;
    job->claimed--;
    job->done++;
    job->failed += result->status != 200;
    job->withheld += result->withheld;
    job->last_done_us = office->now_us;
}

static void add_use(struct job *job, const struct item *item) {
    job->cost_nanos = quota_add(job->cost_nanos, quota_nanos(item->cost_usd));
    job->unpriced += isnan(item->cost_usd) != 0;
    job->input_tokens = quota_add(job->input_tokens, item->input_tokens);
    job->output_tokens = quota_add(job->output_tokens, item->output_tokens);
}

static bool finish(struct office *office, struct job *job, const struct flight *flight) {
    const struct job_claim *claim = &flight->claim;
    if (!job_claim_finish(&office->db, job, claim))
        return false;
    struct job_result result = {.item = claim->item,
                                .status = flight->status,
                                .withheld = flight->approval_ms != NONE,
                                .request_id = flight->item.request_id,
                                .degraded = flight->status == 200 ? flight->item.degraded : 0,
                                .error_code = span_of(flight->item.error_code),
                                .custom_id = buf_span(&flight->custom_id),
                                .tool_calls = buf_span(&flight->tool_calls),
                                .body = buf_span(&flight->answer)};
    result.error_code = span_head(result.error_code, JOB_CODE_SIZE - 1);
    add_result(office, job, &result, flight->request_bytes);
    job->approval_ms = tighter_limit(job->approval_ms, flight->approval_ms);
    struct job_pace pace = {job->pace_us, job->pace_samples};
    if (claim->width)
        job_pace_add(&pace, office->now_us - claim->since_us, claim->width);
    job->pace_us = pace.us;
    job->pace_samples = pace.samples;
    if (flight->status == 200) {
        job->answered_claim_us = MAX(job->answered_claim_us, flight->sent_us);
        job->settings = flight->item.settings;
        lifecycle_end_wait(job);
    }
    return true;
}

static bool strikes_out(const struct office *office, const struct job *job,
                        struct job_claim *claim) {
    claim->failed_us = claim->failed_us ? claim->failed_us : office->now_us;
    claim->strikes += job_is_strike(&(struct strike_facts){
        claim->since_us, claim->failed_us, job->answered_claim_us, job->done == job->total - 1});
    return claim->strikes >= JOB_STRIKES;
}

static bool rest_or_give_up(struct office *office, struct job *job, const struct flight *flight) {
    const struct item *item = &flight->item;
    struct job_claim claim = flight->claim;
    if (item->may_be_cause && strikes_out(office, job, &claim))
        return finish(office, job, flight);
    int64_t gap_us = job->stalled_us == NONE ? 0 : office->now_us - job->stalled_us;
    struct setback_facts facts = {.kind = item->setback,
                                  .tries = ++claim.tries,
                                  .waited_us = job->waited_us[item->setback] +
                                               job_wait_counted_us(item->setback, gap_us),
                                  .retry_after_ms = item->retry_after_ms,
                                  .jitter = random_unit(&office->random)};
    int64_t rest_ms = job_item_rest_ms(&facts);
    claim.width = job_is_held_up(job) ? 0 : claim.width;
    if (rest_ms == NONE
            ? !finish(office, job, flight)
            : !job_claim_rest(&office->db, job, &claim, office->now_us + rest_ms * 1000))
        return false;
    job->given_up += rest_ms == NONE;
    job->waited_us[item->setback] = facts.waited_us;
    job->stalled_us = office->now_us;
    JOB_SET(job->setback, span_of(item->error_code));
    return true;
}

/* False if the claim was no longer held. */
static bool judge(struct office *office, struct job *job, const struct flight *flight) {
    struct job_claim claim = flight->claim;
    if (flight->status && !flight->item.lacks_key)
        return flight->item.setback == SETBACK_NONE ? finish(office, job, flight)
                                                    : rest_or_give_up(office, job, flight);
    claim.width = flight->item.lacks_key ? 0 : claim.width;
    if (!job_claim_rest(&office->db, job, &claim, office->now_us + UNSENT_REST_MS * 1000L))
        return false;
    if (flight->item.lacks_key && !job->outlives_key)
        lifecycle_pause(office, job);
    return true;
}

void dispatch_book(struct office *office) {
    struct job job;
    bool has_job = false;
    LIST_EACH(link, &office->flights) {
        const struct flight *flight = CONTAINER_OF(link, struct flight, link);
        if (flight->stage != FLIGHT_LANDED)
            continue;
        if (!has_job || strcmp(job.id, flight->job) != 0) {
            if (has_job)
                lifecycle_save(office, &job);
            has_job = job_load(&office->db, span_of(flight->job), &job);
        }
        if (has_job && (judge(office, &job, flight) || flight->was_recalled))
            add_use(&job, &flight->item);
    }
    if (has_job)
        lifecycle_save(office, &job);
}

static void give_up_as_unknown(struct office *office, struct job *job,
                               const struct job_claim *claim, const struct job_request *request) {
    struct buf answer = buf_with_limit(4 * KIB);
    struct job_result result = {.item = claim->item,
                                .status = flight_add_unknown_outcome(&answer, request->target),
                                .error_code = span_of(code_name(CODE_OUTCOME_UNKNOWN)),
                                .custom_id = request->custom_id};
    result.body = buf_span(&answer);
    if (answer.failed)
        database_fail(&office->db, DATABASE_NO_MEMORY);
    add_result(office, job, &result, job_request_bytes(request));
    job_claim_finish(&office->db, job, claim);
    buf_free(&answer);
}

static size_t slot_of(const struct job *job) {
    return span_hash(span_of(job->tenant)) % OFFICE_TENANT_SLOTS;
}

static void take(struct office *office, struct job *job, struct span head, struct job_claim claim,
                 bool lacks_room) {
    struct job_request request;
    struct flight *flight;
    claim.node = office->node;
    claim.token = ++office->last_token;
    job_claim_put(&office->db, job, &claim);
    struct statement *row = job_requests_query(&office->db, job, claim.item);
    if (!job_requests_step(row, &request)) {
        database_fail(&office->db, DATABASE_BAD_ROW);
    } else if (claim.was_lost && request.traits & TRAIT_ACTS) {
        give_up_as_unknown(office, job, &claim, &request);
    } else if ((flight = flight_new(office, job, head, &request))) {
        flight->claim = claim;
        flight->item.lacks_room = lacks_room;
        flight->tenant_slot = slot_of(job);
        list_append(&office->flights, &flight->link);
        office->flight_count++;
        office->flight_bytes += flight->bytes;
        office->tenant_flights[flight->tenant_slot]++;
        office->tenant_bytes[flight->tenant_slot] += flight->bytes;
    } else {
        database_fail(&office->db, DATABASE_NO_MEMORY);
    }
    statement_free(row);
}

static bool has_room_for(const struct office *office, const struct job *job) {
    return !office->db.failed && dispatch_has_room(office) &&
           office->tenant_flights[slot_of(job)] < JOB_PARALLEL_MAX &&
           office->tenant_bytes[slot_of(job)] < FLIGHT_BYTES_MAX / 2;
}

static void claim_of_job(struct office *office, struct job *job) {
    struct buf head = buf_with_limit(GIB);
    struct job_claim claim;
    bool lacks_room = storage_quota_check(office, job->tenant, 0) != STORAGE_HAS_ROOM;
    job_load_head(&office->db, job, &head);
    while (has_room_for(office, job) &&
           job_claim_find_due(&office->db, job, office->now_us, &claim))
        take(office, job, buf_span(&head), claim, lacks_room);
    int64_t room = MIN(JOB_PARALLEL_MAX - office->tenant_flights[slot_of(job)],
                       FLIGHTS_MAX - (office->flight_count - office->landed_count));
    int64_t width = MIN(job->parallel, job->claimed + MIN(job->total - job->next_item, room));
    /* The first ones start all at once, into an empty queue, so they say little of the pace. */
    claim = (struct job_claim){.since_us = office->now_us, .width = job->next_item ? width : 0};
    while (job->claimed < width && has_room_for(office, job)) {
        claim.item = job->next_item++;
        job->claimed++;
        take(office, job, buf_span(&head), claim, lacks_room);
    }
    if (job->state == JOB_QUEUED) {
        job->state = JOB_RUNNING;
        job->started_us = office->now_us;
    }
    lifecycle_save(office, job);
    buf_free(&head);
}

static void count_landed(struct office *office, int sign) {
    LIST_EACH(link, &office->flights) {
        const struct flight *flight = CONTAINER_OF(link, struct flight, link);
        if (flight->stage == FLIGHT_LANDED)
            office->tenant_flights[flight->tenant_slot] += (int16_t)sign;
    }
}

void dispatch_claim(struct office *office) {
    char ids[JOBS_A_TURN][JOB_ID_SIZE];
    size_t count = 0;
    struct job job;
    count_landed(office, -1); /* they leave with this transaction */
    struct statement *rows = job_query_ready(&office->db, office->now_us, JOBS_A_TURN);
    for (; count < JOBS_A_TURN && job_step(rows, &job); count++)
        memcpy(ids[count], job.id, JOB_ID_SIZE);
    statement_free(rows);
    for (size_t i = 0; i < count && dispatch_has_room(office); i++)
        if (job_load(&office->db, span_of(ids[i]), &job) && has_room_for(office, &job))
            claim_of_job(office, &job);
    count_landed(office, 1);
}

static void drop(struct office *office, struct flight *flight) {
    office->flight_count--;
    office->landed_count -= flight->stage == FLIGHT_LANDED;
    office->flight_bytes -= flight->bytes;
    office->tenant_flights[flight->tenant_slot]--;
    office->tenant_bytes[flight->tenant_slot] -= flight->bytes;
    link_remove(&flight->link);
    flight_release(flight);
}

void dispatch_conclude(struct office *office, bool committed) {
    LIST_EACH(link, &office->flights) {
        struct flight *flight = CONTAINER_OF(link, struct flight, link);
        if (flight->stage == (committed ? FLIGHT_LANDED : FLIGHT_CLAIMED))
            drop(office, flight);
        else if (flight->stage == FLIGHT_CLAIMED)
            flight_send(flight);
    }
}

void dispatch_review(struct office *office) {
    struct statement *rows = job_claims_query(&office->db, office->node);
    int64_t token = statement_step(rows) ? statement_int(rows, 0) : NEVER;
    for (struct link *link = office->flights.next; !office->db.failed;) {
        struct flight *flight =
            link == &office->flights ? NULL : CONTAINER_OF(link, struct flight, link);
        int64_t flown = flight ? flight->claim.token : NEVER;
        if (!flight && token == NEVER)
            break;
        if (flown < token)
            flight_recall(flight);
        else if (token < flown) /* left by a commit whose answer was lost */
            job_claim_release(&office->db, office->node, token);
        if (flown <= token)
            link = link->next;
        if (token <= flown)
            token = statement_step(rows) ? statement_int(rows, 0) : NEVER;
    }
    statement_free(rows);
    office->must_review = office->db.failed;
}

void dispatch_forget(struct office *office) {
    LIST_EACH(link, &office->flights)
        drop(office, CONTAINER_OF(link, struct flight, link));
}
