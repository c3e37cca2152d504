/* resend.h: sends a request again without an edit, or a token, that its model has refused, and
 * remembers what that shows. Loop thread only. Lives in its call. */
#pragma once
#include "core/api/edits.h"
#include "core/config/config.h"

struct call;
struct attempt;

/* Of the latest model to refuse one in this call. */
struct resend {
    const struct model *model;
    unsigned without, named; /* EDIT_BITs: left out now; and of those, what an error named */
    int count;
    bool has_new_token;
};

/* The EDIT_BITs to leave out for this model. */
unsigned resend_without(const struct call *call, const struct model *model);
/* For an error that would be the caller's, or a 404: makes it ERROR_EDIT if it is, or may be,
 * pacer's. */
void resend_judge(struct attempt *attempt, const struct provider_error *error, struct span text);
/* Whether the same model should get the request again, which is then written differently. */
bool resend_prepare(const struct call *call, const struct attempt *refused);
/* For an attempt that its model has begun to answer. */
void resend_learn(const struct attempt *attempt);
/* After a subrequest, whose edits say nothing of the answer's. */
void resend_forget(const struct call *call);
