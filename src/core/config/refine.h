/* refine.h: what each kind of text in the configuration must look like. Pure functions.
 * Each checks the caller's buffer and may tidy it. No error repeats text that can be a secret. */
#pragma once
#include "lib/base/buf.h"
#include "lib/base/error.h"

bool refine_identifier(struct buf *text, struct error *error);
bool refine_path(struct buf *text, struct error *error);
bool refine_address(struct buf *text, struct error *error);
bool refine_url(struct buf *text, struct error *error);
bool refine_base_url(struct buf *text, struct error *error);
bool refine_webhook_url(struct buf *text, struct error *error);
bool refine_rule_name(struct buf *text, struct error *error);
bool refine_message(struct buf *text, struct error *error);
bool refine_web_origin(struct buf *text, struct error *error);
bool refine_api_key(struct buf *text, struct error *error);
bool refine_header_value(struct buf *text, struct error *error);
bool refine_forwarded_header(struct buf *text, struct error *error);

/* Whether the configuration may put this header on a request. */
bool header_check_name(struct span name, struct error *error);
/* Whether providers take an API key in this header. */
bool header_carries_key(struct span name);
