/* attempt.h: one try of one item. The job runner makes it, and owns it again once it has ended.
 * In between, its request and outcome belong to the loop that runs it as a call. */
#pragma once
#include "call/item.h"
#include "features/jobs/items.h"
#include "features/jobs/runner.h"

struct item_attempt {
    /* The job runner's. */
    struct link link;
    enum { ATTEMPT_CLAIMED, ATTEMPT_RUNNING, ATTEMPT_ENDED } stage;
    bool was_cancelled, is_of_batch;
    size_t bytes, tenant_slot;
    struct job_claim claim;
    int64_t sent_us, request_bytes;

    /* Fixed. */
    struct job_runner *runner;
    struct item_host host;
    char job[JOB_ID_SIZE], key[IDENTIFIER_MAX + 1];
    int64_t traits;
    struct buf custom_id;

    /* The loop's, while it runs. */
    enum api api;
    struct buf head, body;
    struct item item;
    struct http_local local;
    int status; /* 0 if it ended without an answer, and may be sent again */
    struct buf answer, tool_calls;
    int64_t approval_ms; /* NONE unless the answer must be withheld */

    _Atomic int references;
    struct task start, wake, cancel, on_end;
};

/* These are for the job runner's thread. `head` is the job's header lines. NULL without memory. */
struct item_attempt *item_attempt_new(struct job_runner *runner, const struct job *job,
                                      struct span head, const struct job_request *request);
/* When it has ended, the job runner's turn is posted. */
void item_attempt_send(struct item_attempt *attempt);
/* Closes its call. It still comes back. */
void item_attempt_cancel(struct item_attempt *attempt);
void item_attempt_release(struct item_attempt *attempt);

/* Any thread: the answer for an item that may have acted, and was cut off. */
int item_attempt_add_unknown_outcome(struct buf *answer, struct span target);
