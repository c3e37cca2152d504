/* manifest.h: reads what a caller submits as a job. Any one thread.
 * A manifest owns its list of requests, whose bodies borrow the text that was read. */
#pragma once
#include "core/api/api_error.h"
#include "core/config/config.h"
#include "features/jobs/items.h"
#include "lib/base/arena.h"

struct manifest {
    struct arena memory;
    struct job_request *requests;
    size_t count;
    int64_t parallel;     /* or NONE */
    struct span workflow; /* as named, or by the items' models; or absent */
    bool workflow_is_named;
    /* Of the models that its items name, one that needs the caller's own key; or NULL. */
    const struct model *forwarding_model;

    enum code code;                        /* after a failure */
    const struct workflow *other_workflow; /* a second one, if that was the failure */
    struct error why;
};

/* `named_workflow` is from the header, or absent. Call manifest_free after a failure too. */
MUST_USE bool manifest_read(struct manifest *manifest, const struct config *config,
                            struct span text, struct span named_workflow);
/* For one call, which has been checked as such. */
MUST_USE bool manifest_of_call(struct manifest *manifest, const struct config *config,
                               struct span target, struct span body);
/* For a list that the caller keeps: checks one more body, and fills in a `request` that has its
 * target. The manifest starts as zero, but for a named workflow. `text` is scratch space. */
MUST_USE bool manifest_take_body(struct manifest *manifest, const struct config *config,
                                 const struct jnode *body, struct buf *text,
                                 struct job_request *request);
void manifest_free(struct manifest *manifest);

/* The route of a path with or without its query and "/v1", or NONE. */
int manifest_api_of(struct span target);
/* Whether a header or query parameter of that name is likely to hold a credential. */
bool manifest_name_is_secret(struct span name);
