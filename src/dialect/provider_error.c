#include "dialect/provider_error.h"

#include <ctype.h>

/* The first that matches counts. A name gives the status of an error that came inside a 200, and a
 * class where the status alone would mislead. */
enum { BY_STATUS = NONE };
static const struct {
    const char *name;
    int status;
    int class;
} known[] = {
    {"insufficient_quota", 429, ERROR_QUOTA},
    {"credit_balance_exhausted", 429, ERROR_QUOTA},
    {"enforced_spend_limit_reached", 429, ERROR_QUOTA},
    {"billing_hard_limit_reached", 400, ERROR_QUOTA},
    {"billing_error", 402, ERROR_QUOTA},
    {"context_length_exceeded", 400, ERROR_TOO_LONG},
    {"exceed_context_size_error", 400, ERROR_TOO_LONG},
    {"content_policy_violation", 400, ERROR_CALLER},
    {"content_filter", 400, ERROR_CALLER},
    {"invalid_prompt", 400, ERROR_CALLER},
    {"rate_limit_exceeded", 429, BY_STATUS},
    {"rate_limit_error", 429, BY_STATUS},
    {"slow_down", 429, BY_STATUS},
    {"invalid_api_key", 401, BY_STATUS},
    {"authentication_error", 401, BY_STATUS},
    {"permission_error", 403, BY_STATUS},
    {"model_not_found", 404, BY_STATUS},
    {"not_found_error", 404, BY_STATUS},
    {"overloaded_error", 529, BY_STATUS},
    {"server_is_overloaded", 503, BY_STATUS},
    {"timeout_error", 504, BY_STATUS},
    {"server_error", 500, BY_STATUS},
    {"api_error", 500, BY_STATUS},
    {"invalid_request_error", 400, BY_STATUS},
};

static const struct jnode *string_member(const struct jnode *object, const char *name) {
    const struct jnode *value = jnode_get(object, name);
    return jnode_inner(value).len ? value : NULL;
}

static enum error_class class_of_status(int status) {
    switch (status) {
    case 401:
    case 403:
        return ERROR_AUTH;
    case 402:
        return ERROR_QUOTA;
    case 404:
        return ERROR_NOT_FOUND;
    case 429:
        return ERROR_RATE_LIMIT;
    case 408:
    case 424: /* TGI: generation failed */
        return ERROR_TRANSIENT;
    default:
        return status >= 500 ? ERROR_TRANSIENT : ERROR_CALLER;
    }
}

/* Neither of these has a common code, so their wording is all there is. */
static enum error_class class_of_wording(struct span message) {
    static const char *const too_long[] = {"maximum context length", "exceeds the context window",
                                           "prompt is too long",     "exceed context limit",
                                           "maximum model length",   "model's context length",
                                           "`inputs` tokens"};
    for (size_t i = 0; i < COUNT(too_long); i++)
        if (span_contains(message, too_long[i]))
            return ERROR_TOO_LONG;
    return span_contains(message, "credit balance is too low") ? ERROR_QUOTA : ERROR_CALLER;
}

static int status_inside(const struct jnode *details) {
    int64_t status = MAX(jnode_count(jnode_get(details, "code")),
                         jnode_count(jnode_get(details, "http_status_code")));
    return status >= 400 && status < 600 ? (int)status : NONE;
}

struct provider_error provider_error_read(const struct jnode *json, int status) {
    const struct jnode *nested = jnode_get(json, "error");
    if (!jnode_is_set(nested))
        nested = jnode_get(jnode_get(json, "response"), "error");
    const struct jnode *details = jnode_has_type(nested, J_OBJECT) ? nested : json;
    struct provider_error error = {
        .status = status >= 400 ? status : status_inside(details),
        .type = string_member(details, jnode_get(details, "error_type") ? "error_type" : "type"),
        .code = string_member(details, "code"),
        .message = jnode_inner(nested).len ? nested : string_member(details, "message")};
    const struct jnode *subcode = jnode_get(jnode_get(details, "details"), "error_code");
    size_t row = 0;
    while (row < COUNT(known) && !jnode_is(error.code, known[row].name) &&
           !jnode_is(error.type, known[row].name) && !jnode_is(subcode, known[row].name))
        row++;
    bool is_known = row < COUNT(known);
    if (error.status == NONE)
        error.status = is_known ? known[row].status : 502;
    error.class = class_of_status(error.status);
    if (is_known && known[row].class != BY_STATUS)
        error.class = (enum error_class)known[row].class;
    else if (error.class == ERROR_CALLER)
        error.class = class_of_wording(jnode_inner(error.message));
    return error;
}

struct span provider_error_label(const struct provider_error *error) {
    struct span label = jnode_inner(error->code ? error->code : error->type);
    for (size_t i = 0; i < label.len; i++)
        if (!isalnum((unsigned char)label.at[i]) && label.at[i] != '_')
            return SPAN_NONE;
    return label.len <= 64 && !span_is(label, "error") ? label : SPAN_NONE;
}
