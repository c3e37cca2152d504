/* rewrite.h: the body that a model gets, where splicing the caller's is not enough: a translation,
 * or a history without what only another model can take. Loop thread only. */
#pragma once
#include "call/attempts/outgoing.h"
#include "core/api/request.h"

/* The API in which to send the call to this model. */
enum api rewrite_api_for(const struct call *call, const struct model *model);

/* Writes `json`, a request in the API `from`, into the draft's `source`, and gives the draft its
 * translator. Makes the shape fit for editing the result. */
MUST_USE bool rewrite_translate(const struct call *call, const struct model *model, enum api from,
                                const struct jnode *json, struct request_shape *shape,
                                struct outgoing *draft, struct error *error);
/* Writes the call's request into the draft's `source`, if this target cannot take its history. */
void rewrite_history(const struct call *call, const struct target *target,
                     struct request_shape *shape, struct outgoing *draft);
