/* The rows of the table of keys that describe a workflow. */
#include "core/api/accept.h"
#include "core/config/sections.h"

const char *const level_names[LEVEL_COUNT] = {"low", "medium", "high"};

static const char *const backup_words[] = {"auto", "off"};
static const char *const prompt_cache_names[] = {"off", "auto"};
static const char *const on_late_names[] = {"wait", "fail"};
static const char *const on_deadline_names[] = {"fail", "truncate"};
static const char *const on_oversize_names[] = {"reject", "pack"};
static const char *const class_names[] = {"realtime", "interactive", "background"};

static const struct key accept_keys[] = {
    {"json", KEY_SWITCH, FIELD(accept_settings, json),
     .about = "Its text is JSON, with no Markdown fence", .fallback = "false"},
    {"schema", KEY_CUSTOM, FIELD(accept_settings, schema_json),
     .about = "Its text fits this JSON Schema", .read = read_schema},
    {"regex", KEY_TEXT, FIELD(accept_settings, regex),
     .about = "Its text matches this PCRE2 pattern somewhere"},
    {"not_regex", KEY_TEXT, FIELD(accept_settings, not_regex),
     .about = "Its text matches this pattern nowhere"},
    {"finished", KEY_SWITCH, FIELD(accept_settings, finished),
     .about = "No cap, filter or unknown reason ended it", .fallback = "false"},
    {"tool_calls", KEY_SWITCH, FIELD(accept_settings, tool_calls),
     .about = "Each tool call names an offered tool, and fits its schema", .fallback = "false"},
};
static const struct section accept_section = {KEYS(accept_keys)};

static const struct key classify_keys[] = {
    {"model", KEY_REFERENCE, FIELD(classify, model), .about = "The model that rates",
     .required = true, .collection = COLLECTION_MODELS},
    {"timeout_ms", KEY_COUNT, FIELD(classify, timeout_ms),
     .about = "How long to wait for its rating", .fallback = "500", MILLISECONDS},
};
static const struct section classify_section = {KEYS(classify_keys), .finish = finish_classify};

static const struct key context_keys[] = {
    {"max_items", KEY_COUNT, FIELD(context_settings, max_items),
     .about = "The most context items sent, beside required ones", RANGE(0, 1000000)},
    {"max_tool_result_tokens", KEY_COUNT, FIELD(context_settings, max_tool_result_tokens),
     .about = "The length that each tool result is cut to", RANGE(16, 1000000000)},
    {"tools", KEY_TEXTS, FIELD(context_settings, tools),
     .about = "The only tools that a request may offer", .otherwise = "all", RANGE(1, 256),
     .refine = refine_identifier},
    {"summarize_with", KEY_REFERENCE, FIELD(context_settings, summarize_with),
     .about = "The model that condenses dropped turns", .collection = COLLECTION_MODELS},
    {"summary_timeout_ms", KEY_COUNT, FIELD(context_settings, summary_timeout_ms),
     .about = "How long to wait for its summary", .fallback = "10000", MILLISECONDS},
};
static const struct section context_section = {KEYS(context_keys), .finish = finish_context};

static const struct key fallback_reply_keys[] = {
    {"text", KEY_TEXT, FIELD(fallback_reply, text), .about = "What the client gets",
     .required = true},
    {"notify", KEY_REFERENCE, FIELD(fallback_reply, notify),
     .about = "The webhook to tell, so that a person can take over",
     .collection = COLLECTION_WEBHOOKS},
};
static const struct section fallback_reply_section = {KEYS(fallback_reply_keys)};

static const struct key similar_keys[] = {
    {"model", KEY_REFERENCE, FIELD(similar, model), .about = "The model that embeds questions",
     .required = true, .collection = COLLECTION_MODELS},
    {"threshold", KEY_DECIMAL, FIELD(similar, threshold),
     .about = "The least cosine similarity for a hit", .fallback = "0.94", RANGE(0, 1)},
    {"timeout_ms", KEY_COUNT, FIELD(similar, timeout_ms),
     .about = "How long to wait for the embedding", .fallback = "500", MILLISECONDS},
};
static const struct section similar_section = {KEYS(similar_keys), .finish = finish_similar};

static const char *const cache_scope_names[] = {"user", "role", "tenant"};
static const struct key cache_keys[] = {
    {"ttl", KEY_DURATION, FIELD(cache_settings, ttl_ms), .about = "How long an answer is reused",
     .required = true, RANGE(1, 365 * DAY_MS)},
    {"scope", KEY_CHOICE, FIELD(cache_settings, scope), .about = "Who shares an answer",
     .fallback = "user", CHOICES(cache_scope_names)},
    {"version", KEY_TEXT, FIELD(cache_settings, version),
     .about = "Changing it leaves older answers behind", .refine = refine_identifier},
    {"stale_if_error", KEY_DURATION, FIELD(cache_settings, stale_if_error_ms),
     .about = "How long after `ttl` an answer may replace a failure", RANGE(1, 365 * DAY_MS)},
    {"similar", KEY_SECTION, FIELD(cache_settings, similar), .about = "Turns on the semantic cache",
     .section = &similar_section},
};
static const struct section cache_section = {KEYS(cache_keys)};

static const struct key thinking_keys[] = {
    {"effort", KEY_CHOICE, FIELD(thinking, effort), .about = "The highest reasoning effort",
     CHOICES(effort_names)},
    {"max_tokens", KEY_COUNT, FIELD(thinking, max_tokens), .about = "The most reasoning tokens",
     TOKENS},
};
static const struct section thinking_section = {KEYS(thinking_keys)};

static const struct key budget_keys[] = {
    {"models", KEY_REFERENCES, FIELDS(budget, models, model_count),
     .about = "The candidates, the preferred one first", .otherwise = "the request's `model`",
     RANGE(0, CONFIG_CANDIDATES_MAX), .collection = COLLECTION_MODELS},
    {"weights", KEY_CUSTOM, FIELDS(budget, weights, weight_count),
     .about = "Shares calls among candidates, as in `{large: 3, small: 1}`", .read = read_weights},
    {"max_ttft_ms", KEY_COUNT, FIELD(budget, max_ttft_ms),
     .about = "The target for the first token", MILLISECONDS},
    {"max_tpot_ms", KEY_COUNT, FIELD(budget, max_tpot_ms),
     .about = "The target for the time per output token", MILLISECONDS},
    {"max_first_answer_ms", KEY_COUNT, FIELD(budget, max_first_answer_ms),
     .about = "The target for the first token that is not reasoning", MILLISECONDS},
    {"max_total_ms", KEY_COUNT, FIELD(budget, max_total_ms),
     .about = "The hard deadline for the whole call", .fallback = "600000", MILLISECONDS},
    {"max_stall_ms", KEY_COUNT, FIELD(budget, max_stall_ms),
     .about = "The hard limit on a gap in a stream", .otherwise = "half the deadline",
     MILLISECONDS},
    {"max_input_tokens", KEY_COUNT, FIELD(budget, max_input_tokens), .about = "The cap on input",
     TOKENS},
    {"max_output_tokens", KEY_COUNT, FIELD(budget, max_output_tokens), .about = "The cap on output",
     TOKENS},
    {"thinking", KEY_SECTION, FIELD(budget, thinking), .about = "The most reasoning allowed",
     .section = &thinking_section},
    {"on_late", KEY_CHOICE, FIELD(budget, on_late),
     .about = "What happens when `max_ttft_ms` passes", .fallback = "wait", CHOICES(on_late_names)},
    {"on_deadline", KEY_CHOICE, FIELD(budget, on_deadline),
     .about = "What happens when `max_total_ms` passes in mid-answer", .fallback = "fail",
     CHOICES(on_deadline_names)},
    {"on_oversize", KEY_CHOICE, FIELD(budget, on_oversize),
     .about = "What happens to input beyond `max_input_tokens`", .fallback = "reject",
     CHOICES(on_oversize_names)},
    {"context", KEY_SECTION, FIELD(budget, context), .about = "How prompts are packed",
     .section = &context_section},
    {"instructions", KEY_TEXT, FIELD(budget, instructions),
     .about = "Text for the end of the system prompt"},
    {"class", KEY_CHOICE, FIELD(budget, class), .about = "Its calls' priority in the queue",
     .fallback = "interactive", CHOICES(class_names)},
    {"max_attempt_ms", KEY_COUNT, FIELD(budget, max_attempt_ms),
     .about = "The hard limit on one attempt, until commit", MILLISECONDS},
    {"max_retries", KEY_COUNT, FIELD(budget, max_retries),
     .about = "The most retries in one call, not counting failovers", .fallback = "1",
     RANGE(0, CONFIG_RETRIES_MAX)},
    {"backup_after_ms", KEY_COUNT, FIELD(budget, backup_after_ms),
     .about = "When to hedge a silent attempt", .fallback = "auto", RANGE(0, 7 * DAY_MS),
     CHOICES(backup_words)},
    {"max_cost_usd", KEY_DECIMAL, FIELD(budget, max_cost_usd),
     .about = "The cap on one call's cost, over all its attempts", DOLLARS},
    {"error_budget", KEY_SHARE, FIELD(budget, error_budget),
     .about = "The share of calls that may fail or miss a target", RANGE(0, 100),
     .above_min = true},
    {"prompt_cache", KEY_CHOICE, FIELD(budget, prompt_cache),
     .about = "Whether pacer adds hints for providers' prompt caches", .fallback = "off",
     CHOICES(prompt_cache_names)},
    {"stream_upstream", KEY_SWITCH, FIELD(budget, stream_upstream),
     .about = "Streams from the upstream even for a client that does not", .fallback = "false"},
    {"resume", KEY_SWITCH, FIELD(budget, resume), .about = "Tries to finish a stream that breaks",
     .fallback = "false"},
    {"accept", KEY_CUSTOM, FIELD(budget, accept),
     .about = "Checks that an answer must pass, or the next model is asked", .read = read_accept,
     .section = &accept_section},
    {"classify", KEY_SECTION, FIELD(budget, classify),
     .about = "Has a model rate difficulty, for rules", .section = &classify_section},
    {"fallback_reply", KEY_SECTION, FIELD(budget, fallback_reply),
     .about = "The answer when every candidate has failed", .section = &fallback_reply_section},
    {"cache", KEY_SECTION, FIELD(budget, cache), .about = "Turns on the response cache",
     .section = &cache_section},
    {"async", KEY_SWITCH, FIELD(budget, async), .about = "Calls must be submitted as jobs",
     .fallback = "false"},
    {"approval", KEY_SECTION, FIELD(budget, approval),
     .about = "Withholds results until a person decides, and implies `async`",
     .section = &approval_section},
    {"job", KEY_SECTION, FIELD(budget, job), .about = "How its jobs run", .section = &job_section},
    {"messages", KEY_CUSTOM, FIELDS(budget, messages, message_count),
     .about = "Your own wording, up to 2 KiB, by status stage or error code",
     .refine = refine_message, .read = read_messages},
};
_Static_assert(COUNT(budget_keys) <= 64, "struct overrides has a bit for each");
const struct section budget_section = {KEYS(budget_keys)};

static const struct key condition_keys[] = {
    {"risk", KEY_CHOICES, FIELD(conditions, risks), .about = "`x-pacer-risk` is one of these",
     RANGE(1, LEVEL_COUNT), CHOICES(level_names)},
    {"difficulty", KEY_CHOICES, FIELD(conditions, difficulties),
     .about = "The stated or rated difficulty is one of these", RANGE(1, LEVEL_COUNT),
     CHOICES(level_names)},
    {"tier", KEY_TEXTS, FIELD(conditions, tiers), .about = "The tier is one of these",
     RANGE(1, 256), .refine = refine_identifier},
    {"tenant", KEY_TEXTS, FIELD(conditions, tenants), .about = "The tenant is one of these",
     RANGE(1, 256), .refine = refine_identifier},
    {"has_tools", KEY_SWITCH, FIELD(conditions, has_tools),
     .about = "Whether the request offers tools"},
    {"input_tokens_over", KEY_COUNT, FIELD(conditions, input_tokens_over),
     .about = "The estimated input is larger", RANGE(0, 1000000000)},
    {"ttft_p95_ms_over", KEY_COUNT, FIELD(conditions, ttft_p95_ms_over),
     .about = "The last minute's p95 TTFT is later", MILLISECONDS},
    {"failure_rate_over", KEY_SHARE, FIELD(conditions, failure_rate_over),
     .about = "More of the last minute's calls failed", RANGE(0, 100)},
    {"error_budget_spent_over", KEY_SHARE, FIELD(conditions, error_budget_spent_over),
     .about = "The last 24 hours used more of `error_budget`", RANGE(0, 100000)},
    {"queue_depth_over", KEY_COUNT, FIELD(conditions, queue_depth_over),
     .about = "More calls wait for the workflow's upstreams", RANGE(0, 1000000000)},
    {"in_flight_over", KEY_COUNT, FIELD(conditions, in_flight_over),
     .about = "More calls are open at those upstreams", RANGE(0, 1000000000)},
    {"spend_share_over", KEY_SHARE, FIELD(conditions, spend_share_over),
     .about = "More of the tenant's or the whole bill's spend limit is used", RANGE(0, 100)},
};
const struct section conditions_section = {KEYS(condition_keys), .finish = finish_conditions};

static const struct key rule_keys[] = {
    {"name", KEY_TEXT, FIELD(rule, name), .about = "Its name in traces and headers",
     .otherwise = "`rule-1` and so on", .refine = refine_rule_name},
    {"when", KEY_SECTION, FIELD(rule, when), .about = "The conditions, which must all hold",
     .required = true, .section = &conditions_section},
    {"set", KEY_CUSTOM, FIELD(rule, set),
     .about = "The workflow keys to replace, any but `rules`, `run` and `experiment`",
     .required = true, .read = read_overrides, .section = &budget_section},
};
static const struct section rule_section = {KEYS(rule_keys), .size = sizeof(struct rule)};

static const struct key workflow_keys[] = {
    {"run", KEY_SECTION, FIELD(workflow, run),
     .about = "The budget of all calls that serve one user action", .section = &run_section},
    {"rules", KEY_CUSTOM, FIELDS(workflow, rules, rule_count),
     .about = "Changes to the budget for some calls", RANGE(0, CONFIG_RULES_MAX),
     .read = read_rules, .section = &rule_section},
    {"experiment", KEY_CUSTOM, FIELD(workflow, experiment),
     .about = "Other settings to try on live traffic", .read = read_experiment,
     .section = &experiment_section},
};
const struct section workflow_section = {
    KEYS(workflow_keys), .size = sizeof(struct workflow), .included = &budget_section,
    .included_offset = offsetof(struct workflow, budget), .finish = finish_workflow};
