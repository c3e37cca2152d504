/* cloud_urls.h: the request lines of the providers whose routes are not all under one base URL.
 * Pure functions, for provider.c. A model's name may be a caller's, so it is escaped. */
#pragma once
#include "services/upstream/provider.h"

void azure_write_url(struct buf *head, const struct upstream_request *request);
void gemini_write_url(struct buf *head, const struct upstream_request *request);
void vertex_write_url(struct buf *head, const struct upstream_request *request);
void bedrock_write_url(struct buf *head, const struct upstream_request *request);
