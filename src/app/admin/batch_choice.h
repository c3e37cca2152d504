/* batch_choice.h: whether a request to OpenAI's Files or Batch API is pacer's own, or goes to the
 * passthrough. Pure functions. */
#pragma once
#include "core/config/config.h"
#include "lib/net/http/http_server.h"

#define FILES_PATH "/v1/files"
#define BATCHES_PATH "/v1/batches"

/* False for any other route. `key` is NULL if the request has none. */
bool batch_choice_is_relayed(const struct config *config, const struct access_key *key,
                             const struct http_request *request);
/* Whether it is an upload that pacer stores, and so reads in pieces. */
bool batch_choice_is_upload(const struct config *config, const struct access_key *key,
                            const struct http_head *head);
