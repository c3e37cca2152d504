/* item_attempt.h: one try of one item. The office makes it, and owns it again once it has landed.
 * In between, its request and outcome belong to the loop that runs it as a call. */
#pragma once
#include "call/item.h"
#include "features/jobs/job_items.h"
#include "features/jobs/runner.h"

struct flight {
    /* The office's. */
    struct link link;
    enum { FLIGHT_CLAIMED, FLIGHT_OUT, FLIGHT_LANDED } stage;
    bool was_recalled;
    size_t bytes, tenant_slot;
    struct job_claim claim;
    int64_t sent_us, request_bytes;

    /* Fixed. */
    struct office *office;
    struct outpost outpost;
    char job[JOB_ID_SIZE], key[IDENTIFIER_MAX + 1];
    int64_t traits;
    struct buf custom_id;

    /* The loop's, while it is out. */
    enum route route;
    struct buf head, body;
    struct item item;
    struct http_local local;
    int status; /* 0 if it ended without an answer, and may be sent again */
    struct buf answer, tool_calls;
    int64_t approval_ms; /* NONE unless the answer must be withheld */

    _Atomic int references;
    struct task start, wake, recall, land;
};

/* These are for the office's thread. `head` is the job's header lines. NULL without memory. */
struct flight *flight_new(struct office *office, const struct job *job, struct span head,
                          const struct job_request *request);
/* When it has landed, the office's turn is posted. */
void flight_send(struct flight *flight);
/* Closes its call. It still lands. */
void flight_recall(struct flight *flight);
void flight_release(struct flight *flight);

/* Any thread: the answer for an item that may have acted, and was cut off. */
int flight_add_unknown_outcome(struct buf *answer, struct span target);
