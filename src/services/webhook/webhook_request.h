/* webhook_request.h: the bytes of a request to a webhook. Pure functions.
 * The caller owns the buffers, whose `failed` tells of any failure. */
#pragma once
#include "core/config/config.h"
#include "lib/base/buf.h"

/* Visible ASCII, without the dot that separates the signed parts. */
bool webhook_id_is_valid(struct span id);
/* Slack shows `text` as it is, with no mention, link or markup. Long text is cut. */
void webhook_add_slack_body(struct buf *body, struct span text);
/* Signed, if the webhook has a secret, as the Standard Webhooks specification says. */
void webhook_add_head(struct buf *head, const struct webhook *webhook, struct span id,
                      int64_t unix_s, struct span body);
