#include "core/api/provider_error.h"
#include "lib/base/units.h"

#include <ctype.h>

/* A class that the status decides. */
#define BY_STATUS ERROR_EDIT

/* An error is known by a name (its code, type or reason), or else by its wording. The first row
 * that matches counts, and counts before the status. Each comment gives its rows' source. */
static const struct known_error {
    const char *text;
    enum { NAME, WORDING } sign;
    /* With a name, that of an error that came inside a 200. Wording counts only at this status,
     * where 400 stands for 413 and 422 too. */
    int status;
    enum error_class class;
} known[] = {
    /* Recorded replies and bug reports: OpenAI, Anthropic, Groq, Perplexity and Azure. */
    {"insufficient_quota", NAME, 429, ERROR_QUOTA},
    {"credit_balance_exhausted", NAME, 429, ERROR_QUOTA},
    {"enforced_spend_limit_reached", NAME, 429, ERROR_QUOTA},
    {"billing_hard_limit_reached", NAME, 400, ERROR_QUOTA},
    {"billing_not_active", NAME, 429, ERROR_QUOTA},
    {"blocked_api_access", NAME, 400, ERROR_QUOTA},
    {"context_length_exceeded", NAME, 400, ERROR_TOO_LONG},
    {"too_many_prompt_tokens", NAME, 400, ERROR_TOO_LONG},
    {"request_too_large", NAME, 413, ERROR_TOO_LONG},
    {"content_policy_violation", NAME, 400, ERROR_POLICY},
    {"content_filter", NAME, 400, ERROR_POLICY},
    {"tool_use_failed", NAME, 400, ERROR_POLICY}, /* frameworks mend the call that it quotes */
    {"slow_down", NAME, 429, ERROR_RATE_LIMIT},
    {"invalid_api_key", NAME, 401, ERROR_AUTH},
    {"organization_restricted", NAME, 400, ERROR_AUTH},
    {"model_not_found", NAME, 404, ERROR_NOT_FOUND},
    {"model_decommissioned", NAME, 404, ERROR_NOT_FOUND},
    {"DeploymentNotFound", NAME, 404, ERROR_NOT_FOUND},
    {"unknown_model", NAME, 404, ERROR_NOT_FOUND},
    {"server_is_overloaded", NAME, 503, ERROR_TRANSIENT},
    /* Mistral's, Alibaba's and Groq's error references; llama.cpp's server. */
    {"invalid_model", NAME, 404, ERROR_NOT_FOUND},
    {"Arrearage", NAME, 400, ERROR_QUOTA},
    {"data_inspection_failed", NAME, 400, ERROR_POLICY},
    {"capacity_exceeded", NAME, 498, ERROR_RATE_LIMIT},
    {"exceed_context_size_error", NAME, 400, ERROR_TOO_LONG},
    /* openai-python, ResponseError. Its server_error stands further down. */
    {"rate_limit_exceeded", NAME, 429, ERROR_RATE_LIMIT},
    {"vector_store_timeout", NAME, 504, ERROR_UNKNOWN},
    {"data_residency_mismatch", NAME, 400, ERROR_UNKNOWN},
    {"invalid_prompt", NAME, 400, ERROR_POLICY},
    {"bio_policy", NAME, 400, ERROR_POLICY},
    {"misalignment_policy_violation", NAME, 400, ERROR_POLICY},
    {"image_content_policy_violation", NAME, 400, ERROR_POLICY},
    {"invalid_image", NAME, 400, ERROR_POLICY},
    {"invalid_image_format", NAME, 400, ERROR_POLICY},
    {"invalid_base64_image", NAME, 400, ERROR_POLICY},
    {"invalid_image_url", NAME, 400, ERROR_POLICY},
    {"invalid_image_mode", NAME, 400, ERROR_POLICY},
    {"image_too_large", NAME, 400, ERROR_POLICY},
    {"image_too_small", NAME, 400, ERROR_POLICY},
    {"image_parse_error", NAME, 400, ERROR_POLICY},
    {"image_file_too_large", NAME, 400, ERROR_POLICY},
    {"image_file_not_found", NAME, 400, ERROR_POLICY},
    {"unsupported_image_media_type", NAME, 400, ERROR_POLICY},
    {"empty_image_file", NAME, 400, ERROR_POLICY},
    {"failed_to_download_image", NAME, 400, ERROR_POLICY},
    /* OpenRouter's SDK, APIErrorType. */
    {"payment_required", NAME, 402, ERROR_QUOTA},
    {"provider_overloaded", NAME, 503, ERROR_TRANSIENT},
    {"provider_unavailable", NAME, 502, ERROR_TRANSIENT},
    {"refusal", NAME, 400, ERROR_POLICY},
    {"unsupported_image_format", NAME, 400, ERROR_POLICY},
    {"image_not_found", NAME, 400, ERROR_POLICY},
    {"image_download_failed", NAME, 400, ERROR_POLICY},
    /* Google's ErrorReason and its RPC codes. */
    {"API_KEY_INVALID", NAME, 400, ERROR_AUTH},
    {"BILLING_DISABLED", NAME, 403, ERROR_QUOTA},
    {"FAILED_PRECONDITION", NAME, 400, ERROR_UNKNOWN},
    /* botocore's exceptions for Bedrock. In a stream they start with a small letter. */
    {"ServiceQuotaExceededException", NAME, 400, ERROR_RATE_LIMIT},
    {"throttlingException", NAME, 429, ERROR_RATE_LIMIT},
    {"internalServerException", NAME, 500, ERROR_TRANSIENT},
    {"serviceUnavailableException", NAME, 503, ERROR_TRANSIENT},
    {"modelStreamErrorException", NAME, 424, ERROR_TRANSIENT},
    {"modelTimeoutException", NAME, 408, ERROR_TRANSIENT},
    /* anthropic-sdk-python, ErrorType. */
    {"billing_error", NAME, 402, ERROR_QUOTA},
    {"rate_limit_error", NAME, 429, ERROR_RATE_LIMIT},
    {"authentication_error", NAME, 401, ERROR_AUTH},
    {"overloaded_error", NAME, 529, ERROR_TRANSIENT},

    /* Recorded replies: OpenAI, OpenRouter, Anthropic, Ollama, xAI and Bedrock. */
    {"maximum context length", WORDING, 400, ERROR_TOO_LONG},
    {"exceeds the context window", WORDING, 400, ERROR_TOO_LONG},
    {"prompt is too long", WORDING, 400, ERROR_TOO_LONG},
    {"max context length", WORDING, 400, ERROR_TOO_LONG},
    {"incorrect api key", WORDING, 400, ERROR_AUTH},
    {"model identifier is invalid", WORDING, 400, ERROR_NOT_FOUND},
    /* Bug reports: Anthropic, Gemini, xAI, Bedrock, Groq, DeepSeek, OpenRouter and Together. */
    {"exceed context limit", WORDING, 400, ERROR_TOO_LONG},
    {"credit balance is too low", WORDING, 400, ERROR_QUOTA},
    {"API usage limits", WORDING, 400, ERROR_QUOTA},
    {"organization has been disabled", WORDING, 400, ERROR_AUTH},
    {"input token count", WORDING, 400, ERROR_TOO_LONG},
    {"API key not valid", WORDING, 400, ERROR_AUTH},
    {"API key expired", WORDING, 400, ERROR_AUTH},
    {"maximum prompt length", WORDING, 400, ERROR_TOO_LONG},
    {"model not found", WORDING, 400, ERROR_NOT_FOUND},
    {"spending limit", WORDING, 429, ERROR_QUOTA},
    {"spending limit", WORDING, 403, ERROR_QUOTA},
    {"input is too long", WORDING, 400, ERROR_TOO_LONG},
    {"reduce the length of the messages", WORDING, 400, ERROR_TOO_LONG},
    {"model not exist", WORDING, 400, ERROR_NOT_FOUND},
    {"is not a valid model", WORDING, 400, ERROR_NOT_FOUND},
    {"key limit exceeded", WORDING, 403, ERROR_QUOTA},
    {"requires moderation", WORDING, 403, ERROR_POLICY},
    {"flagged", WORDING, 403, ERROR_POLICY},
    {"no endpoints found that", WORDING, 404, ERROR_UNKNOWN},
    {"`inputs` tokens", WORDING, 400, ERROR_TOO_LONG},
    /* Bug reports: Bedrock, Z.ai, Cohere and Anthropic. */
    {"input tokens exceed", WORDING, 400, ERROR_TOO_LONG},
    {"prompt exceeds max length", WORDING, 400, ERROR_TOO_LONG},
    {"too many tokens", WORDING, 400, ERROR_TOO_LONG},
    {"blocked by content filtering", WORDING, 400, ERROR_POLICY},
    /* Recorded replies and bug reports: what one model or cloud lacks, and another may have. */
    {"model doesn't support", WORDING, 400, ERROR_UNKNOWN},
    {"on-demand throughput", WORDING, 400, ERROR_NOT_FOUND},
    {"invalid beta flag", WORDING, 400, ERROR_UNKNOWN},
    {"cannot fetch content from", WORDING, 400, ERROR_UNKNOWN},
    /* LiteLLM's exception mapping: Alibaba, Moonshot and others. */
    {"range of input length", WORDING, 400, ERROR_TOO_LONG},
    {"exceeded model token limit", WORDING, 400, ERROR_TOO_LONG},
    {"exceeds the context length", WORDING, 400, ERROR_TOO_LONG},
    {"insufficient balance", WORDING, 429, ERROR_QUOTA},
    /* The servers of vLLM, SGLang and llama.cpp, which blames itself for some requests. */
    {"maximum model length", WORDING, 400, ERROR_TOO_LONG},
    {"model's context length", WORDING, 400, ERROR_TOO_LONG},
    {"input is too large to process", WORDING, 500, ERROR_TOO_LONG},
    {"input is not supported", WORDING, 500, ERROR_UNKNOWN},
    {"roles must alternate", WORDING, 500, ERROR_UNKNOWN},
    {"requires --jinja", WORDING, 500, ERROR_UNKNOWN},

    /* The SDKs' broad types, which go with many statuses. */
    {"validationException", NAME, 400, BY_STATUS},
    {"permission_error", NAME, 403, BY_STATUS},
    {"not_found_error", NAME, 404, BY_STATUS},
    {"timeout_error", NAME, 504, BY_STATUS},
    {"server_error", NAME, 500, BY_STATUS},
    {"api_error", NAME, 500, BY_STATUS},
    {"invalid_request_error", NAME, 400, BY_STATUS},
};

static const struct jnode *string_member(const struct jnode *object, const char *name) {
    const struct jnode *value = jnode_get(object, name);
    return jnode_inner(value).len ? value : NULL;
}

static enum error_class class_of_status(int status) {
    /* Groq sends 498 when its flex tier is full, and TGI 424 when generation fails. */
    static const struct {
        int status;
        enum error_class class;
    } classes[] = {{400, ERROR_CALLER},     {401, ERROR_AUTH},       {402, ERROR_QUOTA},
                   {403, ERROR_AUTH},       {404, ERROR_NOT_FOUND},  {408, ERROR_TRANSIENT},
                   {413, ERROR_TOO_LONG},   {422, ERROR_CALLER},     {424, ERROR_TRANSIENT},
                   {429, ERROR_RATE_LIMIT}, {498, ERROR_RATE_LIMIT}, {501, ERROR_UNKNOWN}};
    for (size_t i = 0; i < COUNT(classes); i++)
        if (classes[i].status == status)
            return classes[i].class;
    return status >= 500 ? ERROR_TRANSIENT : ERROR_UNKNOWN;
}

static int status_inside(const struct jnode *details) {
    static const char *const names[] = {"code", "http_status_code", "status_code"};
    for (size_t i = 0; i < COUNT(names); i++) {
        int64_t status = jnode_count(jnode_get(details, names[i]));
        if (status >= 400 && status < 600)
            return (int)status;
    }
    return NONE;
}

/* An object, a string or NULL. */
static const struct jnode *find_error(const struct jnode *json) {
    const struct jnode *holders[] = {json, jnode_get(json, "response"), jnode_get(json, "x_groq"),
                                     jnode_first(jnode_get(json, "choices"))};
    for (size_t i = 0; i < COUNT(holders); i++)
        if (jnode_is_set(jnode_get(holders[i], "error")))
            return jnode_get(holders[i], "error");
    return NULL;
}

static bool has_name(const struct provider_error *error, const struct jnode *details,
                     const char *name) {
    const struct jnode *more = jnode_get(details, "details");
    JNODE_EACH(detail, more)
        if (jnode_is(jnode_get(detail, "reason"), name))
            return true;
    return span_is(error->name, name) || jnode_is(error->code, name) ||
           jnode_is(error->type, name) || jnode_is(jnode_get(details, "status"), name) ||
           jnode_is(jnode_get(more, "error_code"), name) ||
           jnode_is(jnode_get(jnode_get(details, "metadata"), "error_type"), name);
}

/* In any case, and however JSON escapes it. */
static bool has_phrase(struct span text, bool is_json, const char *phrase) {
    char latest[64] = {0};
    size_t len = MIN(strlen(phrase), sizeof latest - 1);
    while (text.len) {
        uint32_t c = (unsigned char)text.at[0];
        if (is_json && c == '\\')
            c = jnode_take_character(&text);
        else
            text = span_after(text, 1);
        memmove(latest, latest + 1, len);
        latest[len - 1] = (char)MIN(c, 127);
        if (strcasecmp(latest, phrase) == 0)
            return true;
    }
    return false;
}

/* These classes count against the model for all callers, so no caller's own words may set one. */
static bool may_be_quoted(const struct known_error *row, const struct provider_error *error,
                          struct quotable sent) {
    return row->status == 400 &&
           (row->class == ERROR_AUTH || row->class == ERROR_QUOTA ||
            row->class == ERROR_NOT_FOUND) &&
           ((error->param && !jnode_is(error->param, "model")) ||
            has_phrase(sent.head, false, row->text) || has_phrase(sent.body, true, row->text));
}

static const struct known_error *look_up(const struct provider_error *error,
                                         const struct jnode *details, struct quotable sent) {
    /* OpenRouter puts its provider's error there. */
    const struct jnode *raw = jnode_get(jnode_get(details, "metadata"), "raw");
    char message[2 * KIB];
    snprintf(message, sizeof message, "%.*s\n%.*s",
             SPAN_ARG(span_head(jnode_inner(error->message), KIB)),
             SPAN_ARG(raw ? jnode_raw(raw) : SPAN("")));
    int status =
        error->status == NONE || error->status == 413 || error->status == 422 ? 400 : error->status;
    for (const struct known_error *row = known; row < known + COUNT(known); row++)
        if (row->sign == NAME ? has_name(error, details, row->text)
                              : row->status == status && strcasestr(message, row->text) &&
                                    !may_be_quoted(row, error, sent))
            return row;
    return NULL;
}

/* Google's RetryInfo. */
static int64_t delay_inside(const struct jnode *details) {
    int64_t ms;
    JNODE_EACH(detail, jnode_get(details, "details"))
        if (units_parse_duration(jnode_inner(jnode_get(detail, "retryDelay")), &ms))
            return ms;
    return NONE;
}

struct provider_error provider_error_read(const struct jnode *json, int status,
                                          struct quotable sent) {
    return provider_error_read_named(json, status, SPAN_NONE, sent);
}

struct provider_error provider_error_read_named(const struct jnode *json, int status,
                                                struct span name, struct quotable sent) {
    if (jnode_first(json)) /* Gemini wraps it in a list */
        json = jnode_first(json);
    const struct jnode *nested = find_error(json);
    const struct jnode *details = jnode_has_type(nested, J_OBJECT) ? nested : json;
    const struct jnode *message =
        jnode_inner(nested).len
            ? nested
            : string_member(details, jnode_get(details, "Message") ? "Message" : "message");
    bool is_googles = jnode_has_type(jnode_get(details, "code"), J_NUMBER);
    struct provider_error error = {
        .status = status >= 400 ? status : status_inside(details),
        .type = string_member(details, jnode_get(details, "error_type") ? "error_type" : "type"),
        .code = string_member(details, is_googles ? "status" : "code"),
        .name = span_cut(&name, ':'),
        .retry_after_ms = delay_inside(details),
        .message = message ? message : string_member(details, "detail"),
        .param = string_member(details, "param")};

    const struct known_error *row = look_up(&error, details, sent);
    bool has_status = error.status != NONE;
    if (!has_status)
        error.status = row ? row->status : 502;
    if (row && row->class != BY_STATUS)
        error.class = row->class;
    else if (!row && !has_status && error.code)
        error.class = ERROR_UNKNOWN;
    else if (jnode_get(jnode_get(details, "metadata"), "flagged_input")) /* OpenRouter */
        error.class = ERROR_POLICY;
    else
        error.class = class_of_status(error.status);
    return error;
}

struct span provider_error_label(const struct provider_error *error) {
    struct span label =
        error->name.len ? error->name : jnode_inner(error->code ? error->code : error->type);
    for (size_t i = 0; i < label.len; i++)
        if (!isalnum((unsigned char)label.at[i]) && label.at[i] != '_')
            return SPAN_NONE;
    return label.len <= 64 && !span_is(label, "error") ? label : SPAN_NONE;
}
