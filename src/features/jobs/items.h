/* items.h: the rows of a job's items. On the connection's thread.
 * An item is a request, then a request with a claim, then a result. A claim names the node that
 * runs the item, and a token that no other claim of that node has. Only the holder of both can turn
 * it into a result or a rest, so a node that was given up for dead cannot write a second result.
 * Text that is read borrows the statement, until its next step. */
#pragma once
#include "features/jobs/rows.h"

/* Stored on disk. */
enum { TRAIT_ACTS = 1 /* on the world */, TRAIT_STREAMS = 2, TRAIT_NAMES_MODEL = 4 };

struct job_request {
    int64_t traits;
    struct span target;    /* the path and query */
    struct span custom_id; /* as JSON; empty if it has none */
    struct span body;
};

/* As quotas count it. */
static inline int64_t job_request_bytes(const struct job_request *request) {
    return (int64_t)(request->target.len + request->custom_id.len + request->body.len) +
           JOB_ROW_BYTES;
}

/* They become the items from `first` up to `end`. */
void job_requests_insert(struct database *db, const struct job *job,
                         const struct job_request *requests, size_t first, size_t end);
/* The row of one item. The caller frees the statement. */
struct statement *job_requests_query(struct database *db, const struct job *job, int64_t item);
bool job_requests_step(struct statement *rows, struct job_request *request);

/* Rows of two columns, `item` and `custom_id`: the first of those that have no result. */
struct statement *job_requests_query_left(struct database *db, const struct job *job,
                                          int64_t limit);
/* Up to and with that item. */
void job_requests_drop(struct database *db, const struct job *job, int64_t last);

struct job_claim {
    int64_t item, node, token;
    int64_t was_lost; /* its last node died while holding it */
    int64_t tries, strikes;
    int64_t failed_us;       /* the first failure that it may have caused, or 0 */
    int64_t since_us, width; /* for the job's pace; no width means no sample */
};

/* Reads one of the job's resting claims that is due. */
bool job_claim_find_due(struct database *db, const struct job *job, int64_t now_us,
                        struct job_claim *claim);
void job_claim_put(struct database *db, const struct job *job, const struct job_claim *claim);
/* These two are false if the claim is no longer held. This one drops the request too. */
bool job_claim_finish(struct database *db, const struct job *job, const struct job_claim *claim);
bool job_claim_rest(struct database *db, const struct job *job, const struct job_claim *claim,
                    int64_t due_us);
void job_claims_drop(struct database *db, const struct job *job);
/* Rows of one column: the node's tokens, ascending. */
struct statement *job_claims_query(struct database *db, int64_t node);
/* For a claim whose item was never started. */
void job_claim_release(struct database *db, int64_t node, int64_t token);

struct job_result {
    int64_t item, status, withheld, request_id;
    struct span error_code, custom_id;
    struct span tool_calls, body; /* JSON on one line */
    int64_t degraded;             /* as in a trace */
};

/* As quotas count it. */
static inline int64_t job_result_bytes(const struct job_result *result) {
    return (int64_t)(result->custom_id.len + result->tool_calls.len + result->body.len) +
           JOB_ROW_BYTES;
}

void job_result_insert(struct database *db, const struct job *job, const struct job_result *result);
/* Those after an item, in order: as many as come to about `bytes`, and at least one. */
struct statement *job_results_query(struct database *db, const struct job *job, int64_t after,
                                    bool only_withheld, size_t bytes);
bool job_results_step(struct statement *rows, struct job_result *result);
/* Up to and with that item. */
void job_results_drop(struct database *db, const struct job *job, int64_t last);
/* Adds the commonest error codes, as job.errors has them. */
void job_results_add_errors(struct database *db, const struct job *job, struct buf *errors);
