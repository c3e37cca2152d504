/* outgoing.h: a call's request as one model must get it. Loop thread only.
 * Owns the head and the edits; the unchanged parts borrow the call's body. */
#pragma once
#include "config/config.h"
#include "dialect/refusal.h"
#include "json/edit.h"

struct call;

struct outgoing {
    struct buf head, edits;
    size_t part_count;
    struct span parts[];
};

/* Why a model was passed over. */
struct misfit {
    enum code code;
    struct error why;
};

/* NULL, with the reason, if this model cannot serve the call. */
struct outgoing *outgoing_new(struct call *call, const struct model *model, size_t replica,
                              struct misfit *misfit);
void outgoing_free(struct outgoing *outgoing); /* accepts NULL */
