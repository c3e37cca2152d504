/* cloud.h: Messages and Embeddings at Gemini, Vertex and Bedrock, whose bodies differ from those of
 * the API. The rest of an attempt sees only the API's own. Loop thread only. */
#pragma once
#include "call/attempts/attempt.h"

/* Makes the parts of a finished body into what the cloud takes, in the draft's `source`. False,
 * with the reason, if it cannot serve the request. */
MUST_USE bool cloud_write_body(const struct call *call, const struct target *target,
                               struct outgoing *draft, struct span *parts, size_t *count,
                               struct error *error);
void cloud_take_head(struct attempt *attempt, const struct http_head *head);

enum cloud_progress {
    CLOUD_ANSWERED,  /* `held` is a reply of the API */
    CLOUD_ASKS_MORE, /* `outgoing` is the next request */
    CLOUD_BROKEN,
};

/* For a whole reply with a good status. */
enum cloud_progress cloud_take_whole(struct attempt *attempt, struct error *why);
