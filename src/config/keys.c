#include "config/keys.h"

#include "config/config.h"
#include "config/finish.h"
#include "config/names.h"
#include "config/refine.h"

#define FIELD(type, field)                                                                         \
    offsetof(struct type, field), sizeof(__typeof__(((struct type *)0)->field))
#define FIELDS(type, pointer, count)                                                               \
    offsetof(struct type, pointer),                                                                \
        offsetof(struct type, count) + sizeof(size_t) - offsetof(struct type, pointer)
#define CHOICES(names) .choices = (names), .choice_count = COUNT(names)
#define KEYS(rows) .keys = (rows), .key_count = COUNT(rows)
#define RANGE(least, most) .min = (int64_t)(least), .max = (int64_t)(most)

#define DAY_MS INT64_C(86400000)
#define MILLISECONDS RANGE(1, 7 * DAY_MS)
#define TOKENS RANGE(1, 1000000000)
#define DOLLARS RANGE(0, 1000000)

#define STARTS_NAMED(type)                                                                         \
    (offsetof(struct type, name) == offsetof(struct named, name) &&                                \
     offsetof(struct type, index) == offsetof(struct named, index))
_Static_assert(STARTS_NAMED(upstream), "a collection holds upstreams");
_Static_assert(STARTS_NAMED(model), "a collection holds models");
_Static_assert(STARTS_NAMED(workflow), "a collection holds workflows");

const char *const collection_nouns[COLLECTION_COUNT] = {"upstream", "model", "workflow"};

static const char *const on_late_names[] = {"wait", "fail"};
static const char *const on_deadline_names[] = {"fail", "truncate"};
static const char *const on_oversize_names[] = {"reject"};

static const struct key upstream_keys[] = {
    {"url", KEY_TEXTS, FIELDS(upstream, urls, url_count),
     .about = "The base URL, or one for each replica", .required = true,
     RANGE(1, CONFIG_REPLICAS_MAX), .refine = refine_base_url},
    {"kind", KEY_CHOICE, FIELD(upstream, kind),
     .about = "The kind of server; inferred for the providers' own hosts", .fallback = "generic",
     CHOICES(kind_names)},
    {"routes", KEY_CHOICES, FIELD(upstream, routes),
     .about = "The APIs that it serves; by default those of its kind", RANGE(1, ROUTE_COUNT),
     CHOICES(route_names)},
    {"api_key", KEY_TEXT, FIELD(upstream, api_key), .about = "The key that pacer sends",
     .refine = refine_api_key},
    {"headers", KEY_HEADERS, FIELDS(upstream, headers, header_count),
     .about = "Headers added to every request", RANGE(0, 64), .refine = refine_header_value},
    {"ca_file", KEY_PATH, FIELD(upstream, ca_file),
     .about = "PEM certificates to trust in place of the system's", .refine = refine_path},
    {"connect_timeout_ms", KEY_COUNT, FIELD(upstream, connect_timeout_ms),
     .about = "The limit on making a connection", .fallback = "5000", MILLISECONDS},
    {"forward_auth", KEY_SWITCH, FIELD(upstream, forward_auth),
     .about = "Send the caller's own credential", .fallback = "false"},
    {"forward_headers", KEY_TEXTS, FIELDS(upstream, forward_headers, forward_header_count),
     .about = "More of the caller's headers to send", RANGE(0, 64),
     .refine = refine_forwarded_header},
    {"stream_usage", KEY_SWITCH, FIELD(upstream, stream_usage),
     .about = "Ask for token counts on streams", .fallback = "true"},
};
static const struct section upstream_section = {
    KEYS(upstream_keys), .size = sizeof(struct upstream), .finish = finish_upstream};

static const struct key price_keys[] = {
    {"input", KEY_MONEY, FIELD(price, input), .about = "USD per million input tokens",
     .required = true, DOLLARS},
    {"cached_input", KEY_MONEY, FIELD(price, cached_input),
     .about = "USD per million tokens read from the provider's cache", DOLLARS},
    {"cache_write", KEY_MONEY, FIELD(price, cache_write),
     .about = "USD per million tokens written to the provider's cache", DOLLARS},
    {"cache_write_1h", KEY_MONEY, FIELD(price, cache_write_1h),
     .about = "USD per million tokens written to the provider's one-hour cache", DOLLARS},
    {"output", KEY_MONEY, FIELD(price, output), .about = "USD per million output tokens", DOLLARS},
};
static const struct section price_section = {KEYS(price_keys)};

static const struct key model_keys[] = {
    {"upstream", KEY_REFERENCE, FIELD(model, upstream),
     .about = "The upstream that serves it; optional if there is only one",
     .collection = COLLECTION_UPSTREAMS},
    {"name", KEY_TEXT, FIELD(model, upstream_name),
     .about = "Its name at the upstream; by default its name here", .refine = refine_identifier},
    {"context_tokens", KEY_COUNT, FIELD(model, context_tokens),
     .about = "The most tokens of input and output together", TOKENS},
    {"max_output_tokens", KEY_COUNT, FIELD(model, max_output_tokens),
     .about = "The most tokens that it can write", TOKENS},
    {"price", KEY_SECTION, FIELD(model, price),
     .about = "What it costs; without this, cost is unknown", .section = &price_section},
};
static const struct section model_section = {KEYS(model_keys), .size = sizeof(struct model),
                                             .finish = finish_model};

static const struct key thinking_keys[] = {
    {"effort", KEY_CHOICE, FIELD(thinking, effort), .about = "The highest reasoning effort",
     CHOICES(effort_names)},
    {"max_tokens", KEY_COUNT, FIELD(thinking, max_tokens), .about = "The most reasoning tokens",
     TOKENS},
};
static const struct section thinking_section = {KEYS(thinking_keys)};

static const struct key budget_keys[] = {
    {"models", KEY_REFERENCES, FIELDS(budget, models, model_count),
     .about = "Candidates in order of preference; by default the request's own model",
     RANGE(0, CONFIG_CANDIDATES_MAX), .collection = COLLECTION_MODELS},
    {"max_ttft_ms", KEY_COUNT, FIELD(budget, max_ttft_ms),
     .about = "The target for the first token", MILLISECONDS},
    {"max_tpot_ms", KEY_COUNT, FIELD(budget, max_tpot_ms),
     .about = "The target for the time per output token", MILLISECONDS},
    {"max_first_answer_ms", KEY_COUNT, FIELD(budget, max_first_answer_ms),
     .about = "The target for the first token that is not reasoning", MILLISECONDS},
    {"max_total_ms", KEY_COUNT, FIELD(budget, max_total_ms),
     .about = "The hard deadline for the whole call", .fallback = "600000", MILLISECONDS},
    {"max_stall_ms", KEY_COUNT, FIELD(budget, max_stall_ms),
     .about = "The hard limit on a gap in a stream", .fallback = "120000", MILLISECONDS},
    {"max_input_tokens", KEY_COUNT, FIELD(budget, max_input_tokens), .about = "The cap on input",
     TOKENS},
    {"max_output_tokens", KEY_COUNT, FIELD(budget, max_output_tokens), .about = "The cap on output",
     TOKENS},
    {"thinking", KEY_SECTION, FIELD(budget, thinking), .about = "The most reasoning allowed",
     .section = &thinking_section},
    {"on_late", KEY_CHOICE, FIELD(budget, on_late),
     .about = "What to do when max_ttft_ms passes with no token", .fallback = "wait",
     CHOICES(on_late_names)},
    {"on_deadline", KEY_CHOICE, FIELD(budget, on_deadline),
     .about = "What to do when max_total_ms passes in mid-answer", .fallback = "fail",
     CHOICES(on_deadline_names)},
    {"on_oversize", KEY_CHOICE, FIELD(budget, on_oversize),
     .about = "What to do with input beyond max_input_tokens", .fallback = "reject",
     CHOICES(on_oversize_names)},
    {"instructions", KEY_TEXT, FIELD(budget, instructions),
     .about = "An addition to the system prompt"},
};
const struct section budget_section = {KEYS(budget_keys)};

static const struct section workflow_section = {.size = sizeof(struct workflow),
                                                .included = &budget_section,
                                                .included_offset =
                                                    offsetof(struct workflow, budget),
                                                .finish = finish_workflow};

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
     .about = "The web origins whose pages may call pacer", RANGE(0, 256),
     .refine = refine_web_origin},
};
static const struct section cors_section = {KEYS(cors_keys)};

static const struct key retention_keys[] = {
    {"traces", KEY_DURATION, FIELD(retention, traces_ms),
     .about = "How long each call's trace is kept", .fallback = "7d", RANGE(1000, 36500 * DAY_MS)},
    {"rollups", KEY_DURATION, FIELD(retention, rollups_ms),
     .about = "How long summed figures are kept", .fallback = "90d", RANGE(1000, 36500 * DAY_MS)},
    {"max_bytes", KEY_SIZE, FIELD(retention, max_bytes),
     .about = "The most disk space for stored data", .fallback = "10GiB",
     RANGE(64 * KIB, MIB *GIB)},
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
    {"reply", KEY_SIZE, FIELD(limits, reply),
     .about = "The largest reply that pacer has to hold whole", .fallback = "256MiB",
     RANGE(256, GIB)},
    {"head_timeout", KEY_DURATION, FIELD(limits, head_timeout_ms),
     .about = "How long a client may take to send a request head", .fallback = "30s",
     RANGE(1, DAY_MS)},
    {"held_bodies", KEY_SIZE, FIELD(limits, held_bodies),
     .about = "The most memory for all request bodies together", .fallback = "1GiB",
     RANGE(256, KIB *GIB)},
};
static const struct section limits_section = {KEYS(limits_keys)};

static const struct key config_keys[] = {
    {"listen", KEY_TEXT, FIELD(config, listen), .about = "The address to serve on",
     .fallback = "127.0.0.1:4100", .refine = refine_address},
    {"data_dir", KEY_PATH, FIELD(config, data_dir), .about = "The directory for traces",
     .fallback = "pacer-data", .refine = refine_path},
    {"workers", KEY_COUNT, FIELD(config, workers),
     .about = "Event loops; by default one for each usable core", RANGE(1, 1024)},
    {"tls", KEY_SECTION, FIELD(config, tls_files), .about = "Serve HTTPS", .section = &tls_section},
    {"cors", KEY_SECTION, FIELDS(config, cors_origins, cors_origin_count),
     .about = "Calls from browsers", .section = &cors_section},
    {"upstreams", KEY_COLLECTION, FIELDS(config, upstreams, upstream_count),
     .about = "The servers that calls go to", RANGE(0, 256), .section = &upstream_section,
     .collection = COLLECTION_UPSTREAMS},
    {"models", KEY_COLLECTION, FIELDS(config, models, model_count),
     .about = "The models that workflows and callers may name", RANGE(0, 4096),
     .section = &model_section, .collection = COLLECTION_MODELS},
    {"workflows", KEY_COLLECTION, FIELDS(config, workflows, workflow_count),
     .about = "Product features, each with its budget", RANGE(0, 4096),
     .section = &workflow_section, .collection = COLLECTION_WORKFLOWS},
    {"passthrough", KEY_REFERENCE, FIELD(config, passthrough),
     .about = "The upstream for /v1 requests that have no budget",
     .collection = COLLECTION_UPSTREAMS},
    {"retention", KEY_SECTION, FIELD(config, retention), .about = "How much data is kept",
     .section = &retention_section},
    {"limits", KEY_SECTION, FIELD(config, limits),
     .about = "Bounds on what clients and upstreams send", .section = &limits_section},
};
const struct section config_section = {KEYS(config_keys), .finish = finish_config};

const struct key *section_key(const struct section *section, const char *name) {
    for (; section; section = section->included)
        for (size_t i = 0; i < section->key_count; i++)
            if (strcmp(section->keys[i].name, name) == 0)
                return &section->keys[i];
    return NULL;
}
