/* The rows of the table of keys that describe an upstream. */
#include "core/config/sections.h"

static const char *const concurrency_words[] = {"auto", "unlimited"};

#define SECRET .refine = refine_header_value
#define A_PATH .refine = refine_path
#define A_URL .refine = refine_url

static const struct key aws_keys[] = {
    {"access_key_id", KEY_TEXT, FIELD(aws_settings, access_key_id),
     .about = "The id of the key that signs", .otherwise = "`AWS_ACCESS_KEY_ID`",
     .refine = refine_api_key},
    {"secret_access_key", KEY_TEXT, FIELD(aws_settings, secret_access_key), .about = "Its secret",
     .otherwise = "`AWS_SECRET_ACCESS_KEY`", .refine = refine_api_key},
    {"session_token", KEY_TEXT, FIELD(aws_settings, session_token),
     .about = "The token of a temporary key", .otherwise = "`AWS_SESSION_TOKEN`",
     .refine = refine_api_key},
    {"web_identity_token_file", KEY_PATH, FIELD(aws_settings, web_identity_token_file),
     .about = "A token that STS exchanges for keys", .otherwise = "`AWS_WEB_IDENTITY_TOKEN_FILE`",
     A_PATH},
    {"role_arn", KEY_TEXT, FIELD(aws_settings, role_arn),
     .about = "The role that this token assumes", .otherwise = "`AWS_ROLE_ARN`", SECRET},
    {"role_session_name", KEY_TEXT, FIELD(aws_settings, role_session_name),
     .about = "The session's name", .otherwise = "`AWS_ROLE_SESSION_NAME`, else `pacer`",
     .refine = refine_identifier},
    {"sts_url", KEY_TEXT, FIELD(aws_settings, sts_url), .about = "Where STS is",
     .otherwise = "`AWS_ENDPOINT_URL_STS`, else regional", A_URL},
    {"container_url", KEY_TEXT, FIELD(aws_settings, container_url),
     .about = "The container endpoint that gives keys", A_URL},
    {"container_token", KEY_TEXT, FIELD(aws_settings, container_token),
     .about = "That endpoint's `Authorization`", .otherwise = "`AWS_CONTAINER_AUTHORIZATION_TOKEN`",
     SECRET},
    {"container_token_file", KEY_PATH, FIELD(aws_settings, container_token_file),
     .about = "The file that holds it", .otherwise = "`AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE`",
     A_PATH},
};
static const struct section aws_section = {KEYS(aws_keys)};

static const struct key google_keys[] = {
    {"credentials_file", KEY_PATH, FIELD(google_settings, credentials_file),
     .about = "A service account's key, or gcloud's application default credentials",
     .otherwise = "`GOOGLE_APPLICATION_CREDENTIALS`", A_PATH},
    {"token_url", KEY_TEXT, FIELD(google_settings, token_url), .about = "Where tokens come from",
     .otherwise = "the file's `token_uri`", A_URL},
    {"metadata_url", KEY_TEXT, FIELD(google_settings, metadata_url),
     .about = "A metadata server, in place of a file", A_URL},
};
static const struct section google_section = {KEYS(google_keys)};

static const struct key entra_keys[] = {
    {"tenant_id", KEY_TEXT, FIELD(entra_settings, tenant_id), .about = "The directory's id",
     .otherwise = "`AZURE_TENANT_ID`", .refine = refine_host_label},
    {"client_id", KEY_TEXT, FIELD(entra_settings, client_id),
     .about = "The application or managed identity",
     .otherwise = "`AZURE_CLIENT_ID`, except with `metadata_url`", .refine = refine_identifier},
    {"client_secret", KEY_TEXT, FIELD(entra_settings, client_secret),
     .about = "The application's secret", .otherwise = "`AZURE_CLIENT_SECRET`", SECRET},
    {"federated_token_file", KEY_PATH, FIELD(entra_settings, federated_token_file),
     .about = "A workload identity's token, in place of a secret",
     .otherwise = "`AZURE_FEDERATED_TOKEN_FILE`", A_PATH},
    {"authority_host", KEY_TEXT, FIELD(entra_settings, authority_host),
     .about = "Where tokens come from",
     .otherwise = "`AZURE_AUTHORITY_HOST`, else `https://login.microsoftonline.com`", A_URL},
    {"scope", KEY_TEXT, FIELD(entra_settings, scope), .about = "What the token is for",
     .fallback = "https://cognitiveservices.azure.com/.default", SECRET},
    {"metadata_url", KEY_TEXT, FIELD(entra_settings, metadata_url),
     .about = "A metadata server, for a managed identity", A_URL},
};
static const struct section entra_section = {KEYS(entra_keys)};

/* An upstream has these, and each of its replicas may have its own. */
static const struct key account_keys[] = {
    {"region", KEY_TEXT, FIELD(replica_settings, region),
     .about = "The region at Bedrock or Vertex",
     .otherwise = "from `url`, `AWS_REGION`, `AWS_DEFAULT_REGION` or `GOOGLE_CLOUD_LOCATION`",
     .refine = refine_host_label},
    {"project", KEY_TEXT, FIELD(replica_settings, project), .about = "The project at Vertex",
     .otherwise = "`GOOGLE_CLOUD_PROJECT`, else the credential's", .refine = refine_identifier},
    {"api_key", KEY_TEXT, FIELD(replica_settings, credential.api_key),
     .about = "The key that pacer sends", .otherwise = "at Bedrock, `AWS_BEARER_TOKEN_BEDROCK`",
     .refine = refine_api_key},
    {"api_key_file", KEY_PATH, FIELD(replica_settings, credential.api_key_file),
     .about = "A file with the key, read again every second", A_PATH},
    {"token_command", KEY_ARGUMENTS,
     FIELDS(replica_settings, credential.command, credential.command_count),
     .about = "A program that prints a token, and its arguments", RANGE(1, CONFIG_ARGUMENTS_MAX)},
    {"token_timeout_ms", KEY_COUNT, FIELD(replica_settings, credential.timeout_ms),
     .about = "The limit on getting one token", .otherwise = "`10000`", RANGE(1, 600000)},
    {"aws", KEY_SECTION, FIELD(replica_settings, credential.aws),
     .about = "Signs requests with SigV4", .section = &aws_section},
    {"google", KEY_SECTION, FIELD(replica_settings, credential.google),
     .about = "Gets tokens from Google", .section = &google_section},
    {"entra", KEY_SECTION, FIELD(replica_settings, credential.entra),
     .about = "Gets tokens from Microsoft Entra", .section = &entra_section},
};
static const struct section account_section = {KEYS(account_keys)};

static const struct key replica_keys[] = {
    {"url", KEY_TEXT, FIELD(replica_settings, url), .about = "Its base URL",
     .otherwise = "the upstream's", .refine = refine_base_url},
    {"weight", KEY_DECIMAL, FIELD(replica_settings, weight),
     .about = "Its share of the calls, above 0", .fallback = "1", RANGE(0, 1000000000)},
};
static const struct section replica_section = {
    KEYS(replica_keys), .size = sizeof(struct replica_settings), .included = &account_section};

bool read_replicas(struct reader *reader, const struct key *key, const struct node *node,
                   void *field) {
    return read_sections(reader, key, node, field, "a replica needs a url, a region or a key",
                         NULL);
}

static const struct key breaker_keys[] = {
    {"failures", KEY_COUNT, FIELD(breaker_settings, failures),
     .about = "The failures in a row that open it", .fallback = "5", RANGE(1, 1000000)},
    {"cooldown", KEY_DURATION, FIELD(breaker_settings, cooldown_ms),
     .about = "How long it stays open before a probe", .fallback = "10s", RANGE(1, DAY_MS)},
};
static const struct section breaker_section = {KEYS(breaker_keys)};

static const struct key upstream_keys[] = {
    {"url", KEY_TEXTS, FIELDS(upstream, urls, url_count),
     .about = "The base URL, or one for each replica", .otherwise = "the provider's own",
     RANGE(1, CONFIG_REPLICAS_MAX), .refine = refine_base_url},
    {"replicas", KEY_CUSTOM, FIELDS(upstream, settings, settings_count),
     .about = "Replicas, which may each have their own `region`, `project` and credential",
     RANGE(1, CONFIG_REPLICAS_MAX), .read = read_replicas, .section = &replica_section},
    {"kind", KEY_CHOICE, FIELD(upstream, kind), .about = "The kind of server",
     .otherwise = "by host or port, else `generic`", .fallback = "generic", CHOICES(kind_names)},
    {"provider", KEY_TEXT, FIELD(upstream, provider), .about = "Whose prices apply, or `none`",
     .otherwise = "inferred", .refine = refine_identifier},
    {"routes", KEY_CHOICES, FIELD(upstream, apis),
     .about = "The APIs that it serves; others are translated", .otherwise = "by `kind`",
     RANGE(1, UPSTREAM_API_COUNT), CHOICES(api_names)},
    {"headers", KEY_HEADERS, FIELDS(upstream, headers, header_count),
     .about = "Headers added to every request", RANGE(0, 64), .refine = refine_header_value},
    {"ca_file", KEY_PATH, FIELD(upstream, ca_file), .about = "The PEM certificates to trust",
     .otherwise = "the system's", .refine = refine_path},
    {"connect_timeout_ms", KEY_COUNT, FIELD(upstream, connect_timeout_ms),
     .about = "The limit on making a connection", .fallback = "5000", MILLISECONDS},
    {"forward_auth", KEY_SWITCH, FIELD(upstream, forward_auth),
     .about = "Sends the caller's own credential, which rules out `keys`", .fallback = "false"},
    {"forward_headers", KEY_TEXTS, FIELDS(upstream, forward_headers, forward_header_count),
     .about = "More of the caller's headers to send", RANGE(0, 64),
     .refine = refine_forwarded_header},
    {"stream_usage", KEY_SWITCH, FIELD(upstream, stream_usage),
     .about = "Asks for token counts on streams", .fallback = "true"},
    {"breaker", KEY_SECTION, FIELD(upstream, breaker),
     .about = "The circuit breaker of each model on each replica", .section = &breaker_section},
    {"concurrency", KEY_COUNT, FIELD(upstream, concurrency),
     .about = "The most calls at once on each replica",
     .otherwise = "`auto` for engines, else `unlimited`", RANGE(1, 1000000),
     CHOICES(concurrency_words)},
    {"requests_per_minute", KEY_COUNT, FIELD(upstream, requests_per_minute),
     .about = "The provider's rate limit on requests", .otherwise = "learned", PER_MINUTE},
    {"tokens_per_minute", KEY_COUNT, FIELD(upstream, tokens_per_minute),
     .about = "The provider's rate limit on tokens", .otherwise = "learned", PER_MINUTE},
    {"metrics_url", KEY_TEXTS, FIELDS(upstream, metrics.urls, metrics.count),
     .about = "Each replica's Prometheus page, or `off`", .otherwise = "an engine's `/metrics`",
     RANGE(1, CONFIG_REPLICAS_MAX), .refine = refine_header_value},
    {"shared_state", KEY_SWITCH, FIELD(upstream, shared_state),
     .about = "Lets bound keys use other tenants' ids there", .fallback = "false"},
};
const struct section upstream_section = {
    KEYS(upstream_keys), .size = sizeof(struct upstream), .included = &account_section,
    .included_offset = offsetof(struct upstream, common), .finish = finish_upstream};
