/* Why a setting is not carried over, and what pacer has in its place. */
#include "app/import/litellm_parts.h"
#include "core/config/wildcard.h"

static const struct {
    const char *keys; /* with a space after each; one may have a '*' */
    const char *reason;
} reasons[] = {
    {"drop_params additional_drop_params allowed_openai_params modify_params ",
     "pacer sends a request's parameters as they are, unless it translates the request"},
    {"temperature top_p top_k seed stop *_penalty extra_body response_format num_ctx keep_alive "
     "stream safety_settings ",
     "pacer adds no parameter to a request, so the app must send it"},
    {"max_tokens max_completion_tokens ", "a workflow's `max_output_tokens` sets a cap"},
    {"reasoning_effort thinking ", "the app must send it; a workflow's `thinking` sets a cap"},
    {"cache_control_injection_points ", "see a workflow's `prompt_cache`"},
    {"api_version ", "not needed, as pacer calls Azure's v1 API"},
    {"base_model ", "pacer prices a call by the model that the reply names"},
    {"supports_* ", "not needed, as pacer asks the model and fails over"},
    {"database_* store_model_in_db ", "pacer has its own store, or `cluster.postgres`; models, "
                                      "keys and teams in LiteLLM's database are not imported"},
    {"redis_* ", "set `cluster.redis` to share limits and the cache among nodes"},
    {"*callback callbacks otel ", "see `export` and /metrics"},
    {"alerting alerting_* alert_* ", "see `alerts` and `webhooks`"},
    {"set_verbose *_logs turn_off_message_logging redact_* telemetry log_level ",
     "pacer has one log format, keeps no prompt or answer, and reports to nobody"},
    {"routing_strategy routing_strategy_args ",
     "pacer shares calls by weight, and passes over models that are slow, full or failing"},
    {"retry_policy retry_after allowed_fails_policy model_group_retry_policy ",
     "pacer decides by the kind of error, and by Retry-After"},
    {"*pre_call_checks ", "pacer always checks rate limits and context sizes"},
    {"content_policy_fallbacks ", "pacer passes a refusal of content on to the caller"},
    {"guardrails ",
     "pacer runs no guardrails, so calls are NOT screened; see `accept` for answers"},
    {"*budget *_budget_config budget_duration *_key_generate_params default_team_settings ",
     "this limit is NOT enforced; pacer limits the whole bill (`spend`), tenants and users "
     "(`tiers`)"},
    {"access_groups allowed_* ", "this restriction is NOT enforced; see a key's `workflows`"},
    {"*_auth litellm_jwtauth ", "pacer admits callers by its own keys alone"},
    {"ssl_verify ", "pacer always verifies certificates; see an upstream's `ca_file`"},
    {"aws_* azure_ad_token* ", "see an upstream's `aws`, `entra` and `token_command`"},
    {"pass_through_endpoints ", "see `passthrough`"},
    {"host port ", "see `listen` and `cluster`"},
};

const char *reason_for(const struct setting *setting) {
    struct span key = span_of(setting->key), part;
    if (span_is(span_of(setting->parent->key), "environment_variables"))
        return "pacer's file does not name it; a cloud's credential must be in the environment";
    if (span_is(span_of(setting->parent->key), "cache_params"))
        return "pacer's cache is in memory, or in `cluster.redis`; see a workflow's `cache`";
    for (size_t i = 0; key.at && i < COUNT(reasons); i++) {
        for (struct span rest = span_of(reasons[i].keys); rest.len;) {
            struct span pattern = span_cut(&rest, ' ');
            if (span_equal(pattern, key) || wildcard_fits(pattern, key, &part))
                return reasons[i].reason;
        }
    }
    return "not carried over";
}
