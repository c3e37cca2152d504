/* config.h: one loaded configuration. Loading reads files, so do it off the event loops.
 * It is then an immutable snapshot that any thread may read, counted by those who use it.
 * It owns all that it points to. Numbers that are not set are NONE, prices NAN, text NULL. */
#pragma once
#include "core/api/api.h"
#include "core/config/catalogue.h"
#include "core/config/credential.h"
#include "lib/base/error.h"
#include "lib/net/io/origin.h"

enum { CONFIG_WORKERS_MAX = 1024 };
enum { FIRST_WORD = -2, SECOND_WORD = -3 }; /* of a number that may be written as a word */

struct header_setting {
    const char *name, *value;
};

struct breaker_settings {
    int64_t failures, cooldown_ms;
};

enum { CONCURRENCY_AUTO = FIRST_WORD, CONCURRENCY_UNLIMITED = SECOND_WORD };

/* URLs that are used whole. They may hold secrets, so never show them. */
struct endpoints {
    const char **urls; /* NULL where they are implied */
    size_t count;
    struct origin **origins;
};

enum price_zone { ZONE_GLOBAL, ZONE_US, ZONE_EU, ZONE_REGIONAL };

/* Where one replica is, and whose account it uses. */
struct replica_settings {
    const char *url; /* it may hold a secret, so never show it */
    const char *region, *project;
    struct credential credential;
    double weight; /* its share of the calls, against the other replicas' */
    size_t twin;   /* how many before it have the same URL */
};

struct upstream {
    const char *name;
    size_t index;             /* in config.upstreams */
    struct origin **replicas; /* at least one. A URL with no path gets its kind's usual one */
    size_t replica_count;
    struct replica_settings *settings; /* of each replica, completed from `common` */
    size_t settings_count;
    struct replica_settings common; /* as the upstream's own keys give them */
    bool has_weights;               /* that differ */
    bool has_accounts; /* its replicas differ in key, region or project, and so in rate limits */
    const char **urls; /* as configured or implied. They may hold secrets, so never show them */
    size_t url_count;
    const char *ca_file;
    struct endpoints metrics; /* none, or one for each replica */
    enum kind kind;
    const char *provider; /* whose prices apply, or NULL */
    bool is_self_hosted;
    enum price_zone zone;
    unsigned apis;   /* API_BITs; see each model's too */
    bool lists_apis; /* in the file */
    struct header_setting *headers;
    size_t header_count;
    int64_t connect_timeout_ms;
    bool forward_auth;
    const char **forward_headers; /* in lower case */
    size_t forward_header_count;
    bool stream_usage;
    struct breaker_settings breaker;
    int64_t concurrency; /* for each replica; or CONCURRENCY_AUTO, or CONCURRENCY_UNLIMITED */
    int64_t requests_per_minute, tokens_per_minute;
    uint64_t fingerprint; /* of its settings that can change an answer */
    bool shared_state;    /* bound keys may use the ids that it issues */
};

/* A provider's own limits count for each model, and configured ones for the whole upstream. */
static inline bool upstream_shares_admission(const struct upstream *upstream) {
    return upstream->concurrency != CONCURRENCY_UNLIMITED ||
           upstream->requests_per_minute != NONE || upstream->tokens_per_minute != NONE;
}

struct model {
    const char *name;          /* as configured; NULL in config.unlisted_model */
    size_t index;              /* in config.models; model_count for config.unlisted_model */
    const char *upstream_name; /* its `name` key, which defaults to the configured name */
    const struct upstream *upstream;
    unsigned typed_apis, apis; /* API_BITs: as in the file; and those that serve it */
    int64_t context_tokens, max_output_tokens;
    const char *tokenizer_name;          /* or its file's path */
    struct tokenizer *tokenizer;         /* NULL to estimate */
    struct price typed_price, price;     /* as in the file; and completed from the catalogue */
    const struct catalogue_entry *entry; /* or NULL. Behind a proxy it is the maker's */
    struct abilities abilities;
    uint64_t fingerprint; /* like its upstream's, which it covers */
    /* These came from the catalogue, which may be out of date: they refuse no call. */
    bool context_is_listed, output_limit_is_listed, tokenizer_is_listed;
};

struct model_alias {
    struct named named; /* a model's name at its upstream */
    const struct model *model;
};

enum webhook_format { WEBHOOK_JSON, WEBHOOK_SLACK };

struct webhook {
    const char *name;
    size_t index;    /* in config.webhooks */
    const char *url; /* its path is often a secret, so never show it */
    struct origin *origin;
    struct span final_slashes; /* of the URL's path, which the origin leaves out */
    const char *secret;        /* as configured, or NULL */
    struct span signing_key;   /* the bytes that the secret stands for, or absent */
    enum webhook_format format;
};

enum call_class { CLASS_REALTIME, CLASS_INTERACTIVE, CLASS_BACKGROUND };
enum { BACKUP_AUTO = FIRST_WORD, BACKUP_OFF = SECOND_WORD };

struct classify {
    const struct model *model; /* NULL if unset */
    int64_t timeout_ms;
};

struct fallback_reply {
    const char *text;             /* NULL if unset */
    const struct webhook *notify; /* or NULL */
};

enum cache_scope { CACHE_PER_USER, CACHE_PER_ROLE, CACHE_PER_TENANT };

struct similar {
    const struct model *model; /* NULL if unset */
    double threshold;
    int64_t timeout_ms;
};

struct cache_settings {
    int64_t ttl_ms; /* NONE while the cache is off */
    int64_t stale_if_error_ms;
    enum cache_scope scope;
    const char *version;
    struct similar similar;
};

struct wording {
    const char *occasion; /* a status stage or an error code */
    const char *text;
};

struct name_list {
    const char **names;
    size_t count;
};

struct context_settings {
    int64_t max_items, max_tool_result_tokens;
    struct name_list tools;             /* none means all */
    const struct model *summarize_with; /* or NULL */
    int64_t summary_timeout_ms;
};

struct approval {
    bool is_required;
    struct name_list tools; /* none means any result */
    int64_t expires_ms;
};

struct overrides;

enum job_tier { JOB_TIER_DEFAULT, JOB_TIER_FLEX };
enum { CONFIG_JOB_PARALLEL_MAX = 512 };

struct job_settings {
    const struct webhook *notify; /* or NULL */
    const struct overrides *set;  /* or NULL */
    int64_t parallel;             /* or NONE */
    enum job_tier service_tier;
};

struct accept;

enum prompt_cache { PROMPT_CACHE_OFF, PROMPT_CACHE_AUTO };
enum on_late { LATE_WAIT, LATE_FAIL };
enum on_deadline { DEADLINE_FAIL, DEADLINE_TRUNCATE };
enum on_oversize { OVERSIZE_REJECT, OVERSIZE_PACK };

struct model_weight {
    const struct model *model;
    double weight; /* above 0 */
};

/* What a workflow sets for its calls. Copying it by value is safe while the snapshot is held. */
struct budget {
    const struct model **models; /* in order of preference; none means the request's own */
    size_t model_count;
    const struct model_weight *weights; /* of those that share the calls */
    size_t weight_count;
    int64_t max_ttft_ms, max_tpot_ms, max_first_answer_ms;
    int64_t max_total_ms; /* always set */
    int64_t max_stall_ms; /* for a call, budget_imply_stall fills it in */
    bool stall_is_implied;
    int64_t max_input_tokens, max_output_tokens;
    struct thinking thinking;
    enum on_late on_late;
    enum on_deadline on_deadline;
    enum on_oversize on_oversize;
    const char *instructions;
    enum call_class class;
    int64_t max_attempt_ms, max_retries;
    int64_t backup_after_ms; /* or BACKUP_AUTO, or BACKUP_OFF */
    double max_cost_usd;     /* where set, every model in reach has a price */
    double error_budget;     /* a fraction above 0, or NAN */
    bool stream_upstream, resume;
    enum prompt_cache prompt_cache;
    const struct accept *accept; /* or NULL */
    struct classify classify;
    struct context_settings context;
    struct fallback_reply fallback_reply;
    struct cache_settings cache;
    bool async; /* as written: `approval` implies it too */
    struct approval approval;
    struct job_settings job;
    const struct wording *messages;
    size_t message_count;
};

/* The budget's own words for a status stage or an error code, or NULL. */
const char *budget_message(const struct budget *budget, struct span stage_or_code);

/* Of risk and difficulty. */
enum level { LEVEL_LOW, LEVEL_MEDIUM, LEVEL_HIGH, LEVEL_COUNT };
#define LEVEL_BIT(level) (1U << (level))
extern const char *const level_names[LEVEL_COUNT];

/* All that are set must hold. An empty set or list is not set. */
struct conditions {
    unsigned risks, difficulties; /* LEVEL_BITs */
    struct name_list tiers, tenants;
    bool names_tools, has_tools;
    int64_t input_tokens_over;
    int64_t ttft_p95_ms_over, queue_depth_over, in_flight_over;
    double failure_rate_over, error_budget_spent_over, spend_share_over; /* fractions */
};

struct overrides {
    uint64_t keys; /* bit i: it replaces the key in row i of budget_section */
    struct budget values;
    const uint64_t *fingerprints; /* by row */
};

struct rule {
    const char *name; /* unique in its workflow, and without commas */
    struct conditions when;
    struct overrides set;
    bool is_experiment; /* it holds only on the candidate's side */
};

/* Replace the keys that are set. */
void overrides_apply(const struct overrides *set, struct budget *budget);
void rule_apply(const struct rule *rule, struct budget *budget);

enum on_limit { LIMIT_FAIL, LIMIT_WRAP_UP };

struct run_budget {
    int64_t target_ms, max_total_ms, max_calls, max_repeats, max_tool_failures;
    double max_cost_usd;
    enum on_limit on_limit;
    int64_t idle_ms; /* always set: the silence after which a run counts as abandoned */
};

enum experiment_mode { EXPERIMENT_SHADOW, EXPERIMENT_CANARY, EXPERIMENT_MODE_COUNT };
extern const char *const experiment_mode_names[EXPERIMENT_MODE_COUNT];
enum promotion { PROMOTE_MANUAL, PROMOTE_AUTO };
#define EXPERIMENT_RULE "experiment"

struct judge {
    const struct model *model; /* NULL if unset */
    const char *rubric;
    struct budget budget; /* the defaults, with that model */
};

struct experiment {
    struct rule rule;
    size_t position; /* of its copy among the workflow's rules */
    enum experiment_mode mode;
    double share, margin; /* fractions */
    struct judge judge;
    double max_usd;
    enum promotion promotion;
    int64_t examples;
    const struct webhook *notify; /* or NULL */
    int64_t id;                   /* a hash of its workflow's name, its mode, `when` and `set` */
    int64_t basis;     /* and of the baseline and the judge too: evidence holds while this stays */
    const char *lines; /* YAML that makes the candidate the rule */
};

struct workflow {
    const char *name;
    size_t index; /* in config.workflows */
    struct budget budget;
    struct run_budget run;
    const struct rule *rules;
    size_t rule_count;
    const struct experiment *experiment; /* or NULL */
    const uint64_t *fingerprints;        /* by row of budget_section */
    bool in_file;                        /* false for a "default" that pacer supplies */
    bool sets_deadline;                  /* max_total_ms is its own, not the default */
};

/* Of the keys that can change an answer, as they stand once those rules (a bit each) apply. */
uint64_t workflow_fingerprint(const struct workflow *workflow, uint64_t rules);

/* Limits on one tenant, one user or the whole bill. */
struct quota {
    int64_t requests_per_minute, tokens_per_minute, max_concurrency;
    double usd_per_day, usd_per_month;
};

bool quota_caps_spend(const struct quota *quota);
bool quota_is_set(const struct quota *quota);

struct tier {
    const char *name;
    size_t index;  /* in config.tiers */
    double weight; /* above 0 */
    struct quota per_tenant, per_user;
    bool in_file; /* false for a "default" that pacer supplies */
};

struct tenant {
    const char *name;
    size_t index; /* in config.tenants */
    const struct tier *tier;
};

/* What applies to one tenant now. */
struct tenant_plan {
    struct tier tier; /* with the tenant's own limits in place of the tier's */
    bool is_listed;   /* in the file or the database, so no caller has made it up */
    bool is_suspended;
};

struct access_key {
    const char *name;
    const char *secret, *secret_sha256; /* NULL once loaded: only the digest is kept */
    struct digest digest;
    bool is_short;                     /* enough to be guessed */
    const char *tenant;                /* that it is bound to, or NULL */
    const struct workflow **workflows; /* none means all */
    size_t workflow_count;
    bool admin, approver, manage;
    bool names_no_model; /* without `workflows`, it may call only those that choose the model */
    const char *id;      /* unique, and lasts through rotation; in the file it is the name */
    int64_t expires_us;  /* Unix time, or 0 */
};

/* `key` is NULL where there are no keys. */
bool access_key_allows(const struct access_key *key, const struct workflow *workflow);

struct limits {
    int64_t body, headers, event, held_bodies; /* bytes */
    int64_t reply;                             /* bytes of one reply that pacer has to hold whole */
    int64_t json_depth;
    int64_t head_timeout_ms;
    int64_t idempotency; /* bytes of answers kept for repeats */
    int64_t cache;       /* bytes */
    int64_t queue;       /* calls waiting */
    int64_t runs;        /* open at once */
    int64_t job_items;   /* in one job */
    int64_t job_backlog; /* bytes of one tenant's items that are not done; NONE for the default */
    int64_t job_storage; /* bytes of all jobs, with their results */
    int64_t accounts;    /* tenants, and as many users, whose use is tracked */
};

struct retry_budget_settings {
    double share, per_second;
};

struct retention {
    int64_t traces_ms, rollups_ms, max_bytes, jobs_ms;
};

struct tls_files {
    const char *cert, *key;
};

struct alert {
    const char *name, *metric;           /* the metric is checked by features/alerts */
    double above, below, above_baseline; /* one or more are set; a percentage is a fraction */
    int64_t window_ms, for_ms, baseline_ms, min_calls;
    struct name_list workflows, tiers, by; /* no workflows or tiers means all */
    const struct webhook *notify;          /* or NULL */
    int line;
};

struct spend_alert {
    double share; /* of a limit on spend */
    const struct webhook *notify;
    bool per_user; /* it watches users' limits too */
};

struct otlp_settings {
    const char *url; /* NULL if unset. It may hold a secret, so never show it */
    struct origin *origin;
    struct header_setting *headers;
    size_t header_count;
    double sample;
};

struct export_settings {
    const char *jsonl; /* a path, "-" for stdout, or NULL */
    struct otlp_settings otlp;
};

/* Each may be NULL. The URLs may hold passwords, so never show them. */
struct cluster_settings {
    const char *redis, *postgres;
    const char *ca_file;
    const char *node;
    int64_t timeout_ms;
};

bool cluster_settings_equal(const struct cluster_settings *a, const struct cluster_settings *b);

#define CONFIG_DEFAULT_FILE "pacer.yaml"

enum { CONFIG_ARGUMENTS_MAX = 64, CONFIG_RULES_MAX = 64, CONFIG_RETRIES_MAX = 10 };
enum { CONFIG_CANDIDATES_MAX = 16, CONFIG_REPLICAS_MAX = 64, CONFIG_JSON_DEPTH_MAX = 1024 };

struct config {
    const char *path;        /* NULL without a file */
    const char *outline;     /* see outline.h */
    bool is_outline;         /* it was loaded as one, so it has no credential */
    const char *listen;      /* HOST:PORT */
    const char *listen_host; /* without brackets */
    int listen_port;         /* 0 picks a free one */
    const char *data_dir;
    int64_t workers; /* NONE means one per usable core */
    struct tls *tls; /* for the listener, or NULL */
    struct tls_files tls_files;
    const char **cors_origins; /* as a browser spells them: lower case, no default port */
    size_t cors_origin_count;

    struct upstream *upstreams;
    size_t upstream_count;
    struct model *models;
    size_t model_count;
    struct names upstream_names;    /* of struct model_alias: the first model with each */
    const struct model **wildcards; /* those among the models: see wildcard.h */
    size_t wildcard_count;
    const char *catalogue_file;
    struct catalogue catalogue; /* of the upstreams' providers */
    struct webhook *webhooks;
    size_t webhook_count;
    struct workflow *workflows; /* "default" is always among them */
    size_t workflow_count;
    const struct workflow *default_workflow;
    size_t experiment_count;
    const struct upstream *passthrough;
    /* Stands for any name that is not a configured model. NULL with several upstreams. */
    const struct model *unlisted_model;
    bool any_workflow; /* without a file, any name is accepted and gets the default budget */

    struct tier *tiers; /* "default" is always among them */
    size_t tier_count;
    const struct tier *default_tier;
    bool names_tiers; /* the file defines some, so no other name is a tier */
    struct tenant *tenants;
    size_t tenant_count;
    struct access_key *keys; /* in the order of their digests */
    size_t key_count;
    bool open_access;   /* the file has no `keys`; auth_is_open decides who is let in */
    struct quota spend; /* on the whole bill: money only */

    struct alert *alerts;
    size_t alert_count;
    struct spend_alert *spend_alerts;
    size_t spend_alert_count;
    struct export_settings export;
    struct cluster_settings cluster;

    struct limits limits;
    struct retention retention;
    struct retry_budget_settings retry_budget;
};

/* What the command line says. Each may be NULL or NONE, and wins over the file. */
struct config_flags {
    const char *file, *upstream, *listen, *data_dir;
    int64_t workers;
    bool as_outline;          /* leave out what needs a secret or a certificate */
    bool may_use_environment; /* see environment.h */
};

/* Reads `flags->file`, or ./pacer.yaml if present, or makes do with `flags->upstream` or
 * the environment.
 * The caller holds the one reference. */
struct config *config_load(const struct config_flags *flags, struct error *error);
/* The same from text, as if it had been read from `flags->file`. */
struct config *config_parse(struct span text, const struct config_flags *flags,
                            struct error *error);
/* Reads only `data_dir` and `cluster.postgres`, so that reading data needs no API key or
 * certificate at hand. With --data-dir it reads no file. */
struct config *config_load_location(const struct config_flags *flags, struct error *error);

const struct config *config_hold(const struct config *config);
void config_release(const struct config *config); /* accepts NULL */

/* NULL where there is none of that name. */
const struct workflow *config_workflow(const struct config *config, struct span name);
/* By its own name, or else by its name at its upstream. */
const struct model *config_model(const struct config *config, struct span name);
const struct tenant *config_tenant(const struct config *config, struct span name);
/* Never NULL: any other name gives the tier "default". */
const struct tier *config_tier(const struct config *config, struct span name);
/* The key that a caller presents, or NULL. The time taken tells nothing about any key's text. */
const struct access_key *config_key(const struct config *config, struct span secret);
