/* view.h: a job and its results as callers see them. Pure functions. */
#pragma once
#include "core/api/api_error.h"
#include "features/jobs/items.h"

/* Each may be absent. */
struct view_extras {
    struct span events_url;
    struct span withheld; /* JSON values with commas between, for an approver */
};

/* One JSON object. Without extras it holds no prompt or answer. */
void view_add_job(struct buf *out, const struct job *job, int64_t now_us,
                  const struct view_extras *extras);
/* Its state, for a person. */
void view_add_sentence(struct buf *out, const struct job *job);
/* "approved", "rejected", "expired" or "cancelled"; NULL while no approval has been settled. */
const char *view_decision(const struct job *job);
/* What keeps its items from running, or NULL. */
const char *view_waiting_on(const struct job *job);
/* What stands in for the withheld results of a job that has ended without approval. */
struct api_error view_denial(const struct job *job);

/* Whether it was withheld, and its job has ended without approval. */
bool view_is_denied(const struct job *job, const struct job_result *result);
/* A number, and then the member "body". */
void view_add_status_and_body(struct buf *out, const struct job *job,
                              const struct job_result *result);
/* A line of JSON, or nothing for a result that is still withheld. */
void view_add_result(struct buf *out, const struct job *job, const struct job_result *result);
/* What an approver is asked about, as one JSON object. */
void view_add_withheld(struct buf *out, const struct job_result *result);
