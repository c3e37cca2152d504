/* outgoing.h: a call's request as one model must get it. Loop thread only.
 * Owns the head, the new text and the translator; the unchanged parts borrow the call's body. */
#pragma once
#include "core/api/api_error.h"
#include "core/policy/budget/cost.h"
#include "core/policy/routing/dispatch.h"
#include "lib/json/edit.h"

struct call;
struct embedder;
struct translator;

struct outgoing {
    enum api api;
    bool streams;
    int64_t input_tokens; /* estimated */
    struct max_cost max_cost;
    unsigned edits;                /* EDIT_BITs */
    int64_t output_cap;            /* that pacer wrote, or NONE */
    struct translator *translator; /* for the reply, until the attempt takes it; or NULL */
    struct embedder *embedder;     /* has the requests that follow this one; or NULL */
    struct buf head, text;
    struct buf source; /* what the parts borrow, if that is not the call's body */
    size_t part_count;
    struct span parts[];
};

/* Why a model was passed over. */
struct ineligible {
    enum code code;
    struct error why;
};

/* NULL, with the reason, if this model cannot serve the call. */
struct outgoing *outgoing_new(const struct call *call, const struct target *target,
                              struct ineligible *ineligible);
/* A request of pacer's own, for a whole reply with as little thinking as can be. Takes the body,
 * which is in `api` and is translated if need be. NULL without memory. */
struct outgoing *outgoing_of_own(const struct call *call, const struct target *target, enum api api,
                                 struct buf *body);
/* The same request with another body. Takes both. NULL without memory. */
struct outgoing *outgoing_with_body(const struct call *call, const struct target *target,
                                    struct outgoing *outgoing, struct buf *body);
/* The model's name at its upstream. */
struct span outgoing_model_name(const struct call *call, const struct model *model);
void outgoing_free(struct outgoing *outgoing); /* accepts NULL */
