#include "core/config/keys.h"

#include "core/config/sections.h"

_Static_assert(STARTS_NAMED(upstream), "a collection holds upstreams");
_Static_assert(STARTS_NAMED(model), "a collection holds models");
_Static_assert(STARTS_NAMED(webhook), "a collection holds webhooks");
_Static_assert(STARTS_NAMED(workflow), "a collection holds workflows");

const char *const collection_nouns[COLLECTION_COUNT] = {"upstream", "model", "webhook",
                                                        "workflow", "tier",  "tenant"};

static const char *const webhook_format_names[] = {"json", "slack"};

static const struct key price_keys[] = {
    {"input", KEY_DECIMAL, FIELD(price, input), .about = "USD per million input tokens",
     .required = true, DOLLARS},
    {"cached_input", KEY_DECIMAL, FIELD(price, cached_input),
     .about = "The same, for tokens read from the prompt cache", .otherwise = "in proportion",
     DOLLARS},
    {"cache_write", KEY_DECIMAL, FIELD(price, cache_write),
     .about = "The same, for tokens written to it", .otherwise = "in proportion", DOLLARS},
    {"cache_write_1h", KEY_DECIMAL, FIELD(price, cache_write_1h),
     .about = "The same, for tokens written for an hour", .otherwise = "in proportion", DOLLARS},
    {"output", KEY_DECIMAL, FIELD(price, output),
     .about = "The same, for output with its reasoning", .otherwise = "in proportion", DOLLARS},
};
static const struct section price_section = {KEYS(price_keys)};

static const struct key model_keys[] = {
    {"upstream", KEY_REFERENCE, FIELD(model, upstream), .about = "The upstream that serves it",
     .otherwise = "the only one", .collection = COLLECTION_UPSTREAMS},
    {"name", KEY_TEXT, FIELD(model, upstream_name), .about = "Its name at the upstream",
     .otherwise = "its name here", .refine = refine_identifier},
    {"routes", KEY_CHOICES, FIELD(model, typed_apis),
     .about = "The APIs that serve it, if its name does not tell", .otherwise = "inferred",
     RANGE(1, UPSTREAM_API_COUNT), CHOICES(api_names)},
    {"context_tokens", KEY_COUNT, FIELD(model, context_tokens),
     .about = "The most tokens of input and output together", .otherwise = "catalogue", TOKENS},
    {"max_output_tokens", KEY_COUNT, FIELD(model, max_output_tokens),
     .about = "The most tokens that it can write", .otherwise = "catalogue", TOKENS},
    {"tokenizer", KEY_TEXT, FIELD(model, tokenizer_name),
     .about = "`o200k_base`, `cl100k_base`, a `.tiktoken` file or a `tokenizer.json`",
     .otherwise = "catalogue, else estimated"},
    {"price", KEY_SECTION, FIELD(model, typed_price), .about = "What it costs",
     .otherwise = "catalogue", .section = &price_section},
};
static const struct section model_section = {KEYS(model_keys), .size = sizeof(struct model),
                                             .finish = finish_model};

static const struct key webhook_keys[] = {
    {"url", KEY_TEXT, FIELD(webhook, url), .about = "Where messages are posted", .required = true,
     .refine = refine_webhook_url},
    {"secret", KEY_TEXT, FIELD(webhook, secret),
     .about = "The signing key, which `json` requires: `whsec_` and base64, or any text",
     .refine = refine_header_value},
    {"format", KEY_CHOICE, FIELD(webhook, format), .about = "The form of the body",
     .fallback = "json", CHOICES(webhook_format_names)},
};
static const struct section webhook_section = {KEYS(webhook_keys), .size = sizeof(struct webhook),
                                               .finish = finish_webhook};

static const struct key tls_keys[] = {
    {"cert", KEY_PATH, FIELD(tls_files, cert), .about = "The PEM file of the certificate chain",
     .required = true, .refine = refine_path},
    {"key", KEY_PATH, FIELD(tls_files, key), .about = "The PEM file of the private key",
     .required = true, .refine = refine_path},
};
static const struct section tls_section = {KEYS(tls_keys)};

/* How struct config holds this section. */
struct cors {
    const char **origins;
    size_t origin_count;
};

static const struct key cors_keys[] = {
    {"origins", KEY_TEXTS, FIELDS(cors, origins, origin_count),
     .about = "The origins whose pages may call pacer, without wildcards", RANGE(0, 256),
     .refine = refine_web_origin},
};
static const struct section cors_section = {KEYS(cors_keys)};

static const struct key retention_keys[] = {
    {"traces", KEY_DURATION, FIELD(retention, traces_ms), .about = "How long traces are kept",
     .fallback = "7d", RANGE(1000, 36500 * DAY_MS)},
    {"rollups", KEY_DURATION, FIELD(retention, rollups_ms), .about = "How long rollups are kept",
     .fallback = "90d", RANGE(1000, 36500 * DAY_MS)},
    {"jobs", KEY_DURATION, FIELD(retention, jobs_ms),
     .about = "How long ended jobs and batch files are kept", .fallback = "7d",
     RANGE(1000, 36500 * DAY_MS)},
    {"max_bytes", KEY_SIZE, FIELD(retention, max_bytes),
     .about = "The most disk space for traces and rollups", .fallback = "10GiB",
     RANGE(MIB, MIB *GIB)},
};
static const struct section retention_section = {KEYS(retention_keys)};

static const struct key limits_keys[] = {
    {"body", KEY_SIZE, FIELD(limits, body), .about = "The largest request body",
     .fallback = "32MiB", RANGE(256, GIB)},
    {"headers", KEY_SIZE, FIELD(limits, headers), .about = "The largest request head",
     .fallback = "64KiB", RANGE(256, MIB)},
    {"json_depth", KEY_COUNT, FIELD(limits, json_depth), .about = "The deepest nesting of JSON",
     .fallback = "128", RANGE(4, CONFIG_JSON_DEPTH_MAX)},
    {"event", KEY_SIZE, FIELD(limits, event), .about = "The largest event in a stream",
     .fallback = "16MiB", RANGE(256, GIB)},
    {"reply", KEY_SIZE, FIELD(limits, reply), .about = "The largest reply that is held whole",
     .fallback = "256MiB", RANGE(256, GIB)},
    {"head_timeout", KEY_DURATION, FIELD(limits, head_timeout_ms),
     .about = "The time allowed for a request's head, or a pause in its body", .fallback = "30s",
     RANGE(1, DAY_MS)},
    {"held_bodies", KEY_SIZE, FIELD(limits, held_bodies),
     .about = "The most memory for all request bodies together", .fallback = "1GiB",
     RANGE(256, KIB *GIB)},
    {"idempotency", KEY_SIZE, FIELD(limits, idempotency),
     .about = "The most memory for idempotent answers", .fallback = "64MiB", RANGE(256, KIB *GIB)},
    {"cache", KEY_SIZE, FIELD(limits, cache), .about = "The most memory for the response cache",
     .fallback = "256MiB", RANGE(KIB, KIB *GIB)},
    {"queue", KEY_COUNT, FIELD(limits, queue), .about = "The most calls that wait for an upstream",
     .fallback = "10000", RANGE(0, 10000000)},
    {"runs", KEY_COUNT, FIELD(limits, runs), .about = "The most runs in memory",
     .fallback = "100000", RANGE(1, 10000000)},
    {"job_items", KEY_COUNT, FIELD(limits, job_items), .about = "The most items in one job",
     .fallback = "50000", RANGE(1, 1000000)},
    {"job_backlog", KEY_SIZE, FIELD(limits, job_backlog),
     .about = "One tenant's unfinished job items, by default without batches",
     .otherwise = "64MiB, or twice `body` if more", RANGE(KIB, MIB *GIB)},
    {"job_storage", KEY_SIZE, FIELD(limits, job_storage),
     .about = "All jobs, results and files, of which one tenant may have half", .fallback = "10GiB",
     RANGE(KIB, MIB *GIB)},
    {"accounts", KEY_COUNT, FIELD(limits, accounts),
     .about = "The most tenants, and the most users, tracked at once", .fallback = "100000",
     RANGE(1, 2000000)},
};
static const struct section limits_section = {KEYS(limits_keys)};

static const struct key retry_budget_keys[] = {
    {"share", KEY_SHARE, FIELD(retry_budget_settings, share),
     .about = "How many are allowed, as a share of calls", .fallback = "20%", RANGE(0, 1000)},
    {"per_second", KEY_DECIMAL, FIELD(retry_budget_settings, per_second),
     .about = "How many more are allowed each second", .fallback = "10", RANGE(0, 1000000)},
};
static const struct section retry_budget_section = {KEYS(retry_budget_keys)};

static const struct key config_keys[] = {
    {"listen", KEY_TEXT, FIELD(config, listen),
     .about = "The `HOST:PORT` to serve on, where port 0 picks one", .fallback = "127.0.0.1:4100",
     .refine = refine_address},
    {"data_dir", KEY_PATH, FIELD(config, data_dir),
     .about = "The directory for traces, spend, keys and jobs", .fallback = "pacer-data",
     .refine = refine_path},
    {"workers", KEY_COUNT, FIELD(config, workers), .about = "The number of event loops",
     .otherwise = "one a core", RANGE(1, CONFIG_WORKERS_MAX)},
    {"tls", KEY_SECTION, FIELD(config, tls_files), .about = "Serves HTTPS",
     .section = &tls_section},
    {"cors", KEY_SECTION, FIELDS(config, cors_origins, cors_origin_count),
     .about = "Allows calls from browsers", .section = &cors_section},
    {"catalogue", KEY_PATH, FIELD(config, catalogue_file),
     .about = "A newer list of models and prices", .refine = refine_path},
    {"upstreams", KEY_COLLECTION, FIELDS(config, upstreams, upstream_count),
     .about = "The servers that calls go to", RANGE(0, 256), .section = &upstream_section,
     .collection = COLLECTION_UPSTREAMS},
    {"models", KEY_COLLECTION, FIELDS(config, models, model_count),
     .about = "The models that workflows and callers may name", RANGE(0, 4096),
     .section = &model_section, .collection = COLLECTION_MODELS},
    {"webhooks", KEY_COLLECTION, FIELDS(config, webhooks, webhook_count),
     .about = "The places that pacer can notify", RANGE(0, 256), .section = &webhook_section,
     .collection = COLLECTION_WEBHOOKS},
    {"tiers", KEY_COLLECTION, FIELDS(config, tiers, tier_count),
     .about = "Plans, whose limits count for each tenant", RANGE(0, 256), .section = &tier_section,
     .collection = COLLECTION_TIERS},
    {"tenants", KEY_COLLECTION, FIELDS(config, tenants, tenant_count),
     .about = "Customers, each with its tier", RANGE(0, 100000), .section = &tenant_section,
     .collection = COLLECTION_TENANTS},
    {"workflows", KEY_COLLECTION, FIELDS(config, workflows, workflow_count),
     .about = "Product features, each with its budget", RANGE(0, 4096),
     .section = &workflow_section, .collection = COLLECTION_WORKFLOWS},
    {"keys", KEY_CUSTOM, FIELDS(config, keys, key_count),
     .about = "The keys that callers present; without any, everyone on this machine may call",
     RANGE(1, 100000), .read = read_access_keys, .section = &access_key_section},
    {"spend", KEY_SECTION, FIELD(config, spend), .about = "Limits on the whole bill",
     .section = &spend_section},
    {"passthrough", KEY_REFERENCE, FIELD(config, passthrough),
     .about = "The upstream for other `/v1` routes, such as images",
     .collection = COLLECTION_UPSTREAMS},
    {"retry_budget", KEY_SECTION, FIELD(config, retry_budget),
     .about = "Bounds retries and hedges, so that they cannot swamp a provider",
     .section = &retry_budget_section},
    {"alerts", KEY_CUSTOM, FIELDS(config, alerts, alert_count),
     .about = "Thresholds on the columns of reports", RANGE(0, 256), .read = read_alerts,
     .section = &alert_section},
    {"spend_alerts", KEY_CUSTOM, FIELDS(config, spend_alerts, spend_alert_count),
     .about = "The shares of a limit on spend at which a webhook is told", RANGE(0, 16),
     .read = read_spend_alerts, .section = &spend_alert_section},
    {"export", KEY_SECTION, FIELD(config, export), .about = "Where else traces go",
     .section = &export_section},
    {"cluster", KEY_SECTION, FIELD(config, cluster), .about = "Runs several gateways as one",
     .section = &cluster_section},
    {"retention", KEY_SECTION, FIELD(config, retention), .about = "How much data is kept",
     .section = &retention_section},
    {"limits", KEY_SECTION, FIELD(config, limits),
     .about = "Bounds on memory, and on what clients and upstreams send",
     .section = &limits_section},
};
const struct section config_section = {KEYS(config_keys), .finish = finish_config};

const struct key *section_key(const struct section *section, const char *name) {
    for (; section; section = section->included)
        for (size_t i = 0; i < section->key_count; i++)
            if (strcmp(section->keys[i].name, name) == 0)
                return &section->keys[i];
    return NULL;
}
