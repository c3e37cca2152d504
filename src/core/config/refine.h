/* refine.h: what each kind of text in the configuration must look like. Pure functions.
 * Each checks the caller's buffer and may tidy it. No error repeats text that can be a secret. */
#pragma once
#include "lib/base/buf.h"
#include "lib/base/error.h"

typedef bool refiner(struct buf *text, struct error *error);
refiner refine_identifier, refine_path, refine_address, refine_url, refine_base_url,
    refine_webhook_url, refine_rule_name, refine_message, refine_web_origin, refine_api_key,
    refine_header_value, refine_forwarded_header, refine_host_label;

/* Whether the configuration may put this header on a request. */
bool header_check_name(struct span name, struct error *error);
