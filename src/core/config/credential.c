/* Chooses a replica's credential. The environment fills in what the clouds' own SDKs read from it,
 * but never a metadata address: only the file can name one. */
#include <stdlib.h>

#include "core/config/secret_file.h"
#include "core/config/sections.h"
#include "lib/base/text.h"

enum { TIMEOUT_MS = 10000 };
enum way { WAY_KEY, WAY_KEY_FILE, WAY_COMMAND, WAY_AWS, WAY_GOOGLE, WAY_ENTRA, WAY_COUNT };
static const char *const way_keys[WAY_COUNT] = {"api_key", "api_key_file", "token_command",
                                                "aws",     "google",       "entra"};

struct choice {
    struct reader *reader;
    const struct node *map;
    const struct upstream *upstream;
    struct replica_settings *replica;
};

#define REFUSE_CHOICE(c, ...) REFUSE((c)->reader, (c)->map, __VA_ARGS__)

const char *credential_key_name(const struct credential *credential) {
    enum credential_source source = credential->source;
    return way_keys[source >= CREDENTIAL_ENTRA_CLIENT  ? WAY_ENTRA
                    : source >= CREDENTIAL_GOOGLE_FILE ? WAY_GOOGLE
                    : source >= CREDENTIAL_AWS_KEYS    ? WAY_AWS
                    : source == CREDENTIAL_COMMAND     ? WAY_COMMAND
                    : source == CREDENTIAL_KEY_FILE    ? WAY_KEY_FILE
                                                       : WAY_KEY];
}

/* The first from `way` on that the map has, or WAY_COUNT. "aws: {}" counts. */
static enum way next_way(const struct node *map, enum way way) {
    for (; way < WAY_COUNT; way++) {
        const struct node *node = tree_get(map, way_keys[way]);
        if (node && (!node_is_blank(node) || way >= WAY_AWS))
            break;
    }
    return way;
}

bool credential_is_in(const struct node *map) {
    return next_way(map, 0) < WAY_COUNT;
}

static bool is_set(const char *variable) {
    return span_trim(span_of(getenv(variable))).len > 0;
}

bool read_variable(struct reader *reader, const struct node *map, const char *name, refiner *refine,
                   const char **field) {
    if (*field || !is_set(name))
        return true;
    buf_clear(&reader->text);
    buf_add_text(&reader->text, getenv(name));
    if (!refine(&reader->text, reader->error))
        return REFUSE(reader, map, "the environment variable %s: %s", name, reader->error->message);
    return (*field = arena_copy(reader->memory, buf_span(&reader->text)).at) ||
           REFUSE_FULL(reader, map);
}

static bool fill(const struct choice *c, const char *variable, refiner *refine,
                 const char **field) {
    return read_variable(c->reader, c->map, variable, refine, field);
}

static bool need(const struct choice *c, const char *value, const char *key) {
    return value || REFUSE_CHOICE(c, "the key \"%s\" is missing", key);
}

static bool check_file(const struct choice *c, const char *key, const char *path) {
    struct buf text = buf_with_limit(SECRET_BYTES_MAX);
    struct error why;
    bool is_good = !path || secret_file_read(path, &text, &why);
    buf_free(&text);
    if (is_good)
        return true;
    return key ? REFUSE_KEY(c->reader, c->map, key, "%s", why.message)
               : REFUSE_CHOICE(c, "%s", why.message);
}

/* `usual_path` applies if the URL has none, and `more` follows any. */
static bool set_issuer(const struct choice *c, enum credential_source source, const char *url,
                       const char *usual_path, const char *more) {
    struct reader *reader = c->reader;
    struct url parts;
    if (!url_parse(span_of(url), &parts, reader->error))
        return REFUSE_CHOICE(c, "the URL for tokens: %s", reader->error->message);
    buf_clear(&reader->text);
    struct span server = span_between(url, parts.authority.at + parts.authority.len);
    struct span path = parts.path.len ? parts.path : span_of(usual_path);
    buf_printf(&reader->text, "%.*s%.*s%s%s%.*s", SPAN_ARG(server), SPAN_ARG(path), more,
               parts.query.len ? "?" : "", SPAN_ARG(parts.query));
    struct credential *credential = &c->replica->credential;
    credential->source = source;
    credential->issuer = origin_new(buf_text(&reader->text), c->upstream->ca_file, reader->error);
    return credential->issuer || REFUSE_CHOICE(c, "the URL for tokens: %s", reader->error->message);
}

static bool choose_web_identity(const struct choice *c, struct aws_settings *aws) {
    char regional[IDENTIFIER_MAX];
    snprintf(regional, sizeof regional, "https://sts.%s.amazonaws.com", c->replica->region);
    return fill(c, "AWS_ROLE_ARN", refine_header_value, &aws->role_arn) &&
           fill(c, "AWS_ROLE_SESSION_NAME", refine_identifier, &aws->role_session_name) &&
           fill(c, "AWS_ENDPOINT_URL_STS", refine_url, &aws->sts_url) &&
           need(c, aws->role_arn, "role_arn") &&
           check_file(c, "web_identity_token_file", aws->web_identity_token_file) &&
           set_issuer(c, CREDENTIAL_AWS_WEB_IDENTITY, aws->sts_url ? aws->sts_url : regional, "",
                      "");
}

static bool choose_container(const struct choice *c, struct aws_settings *aws) {
    if (!aws->container_token &&
        !fill(c, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", refine_path, &aws->container_token_file))
        return false;
    return fill(c, "AWS_CONTAINER_AUTHORIZATION_TOKEN", refine_header_value,
                &aws->container_token) &&
           check_file(c, "container_token_file", aws->container_token_file) &&
           set_issuer(c, CREDENTIAL_AWS_CONTAINER, aws->container_url, "", "");
}

static bool fill_aws(const struct choice *c, struct aws_settings *aws) {
    if (aws->role_arn || !is_set("AWS_ACCESS_KEY_ID"))
        return fill(c, "AWS_WEB_IDENTITY_TOKEN_FILE", refine_path, &aws->web_identity_token_file);
    return fill(c, "AWS_ACCESS_KEY_ID", refine_api_key, &aws->access_key_id) &&
           fill(c, "AWS_SECRET_ACCESS_KEY", refine_api_key, &aws->secret_access_key) &&
           fill(c, "AWS_SESSION_TOKEN", refine_api_key, &aws->session_token);
}

static bool choose_aws(const struct choice *c, struct credential *credential) {
    struct aws_settings *aws = &credential->aws;
    int sources = (aws->access_key_id || aws->secret_access_key) + !!aws->web_identity_token_file +
                  !!aws->container_url;
    if (sources > 1)
        return REFUSE_CHOICE(
            c, "keep one of access_key_id, web_identity_token_file and container_url");
    if ((!sources && !fill_aws(c, aws)) ||
        !fill(c, "AWS_REGION", refine_host_label, &c->replica->region))
        return false;
    if (!c->replica->region)
        return REFUSE_CHOICE(c, "a signature needs the upstream's \"region\"");
    if (aws->web_identity_token_file)
        return choose_web_identity(c, aws);
    if (aws->role_arn)
        return REFUSE_CHOICE(c,
                             "role_arn needs web_identity_token_file. To assume a role in another "
                             "way, use token_command: [aws, configure, export-credentials]");
    if (aws->container_url)
        return choose_container(c, aws);
    if (!aws->access_key_id && !aws->secret_access_key)
        return REFUSE_CHOICE(c, "give access_key_id, web_identity_token_file or container_url");
    credential->source = CREDENTIAL_AWS_KEYS;
    return need(c, aws->access_key_id, "access_key_id") &&
           need(c, aws->secret_access_key, "secret_access_key");
}

static bool use_google_file(const struct choice *c, const struct google_settings *google,
                            const struct google_file *file) {
    const char *url = google->token_url ? google->token_url : google_file_text(file, "token_uri");
    const char *project =
        google_file_text(file, file->private_key ? "project_id" : "quota_project_id");
    if (!c->replica->project && c->upstream->kind == KIND_VERTEX)
        c->replica->project = arena_copy(c->reader->memory, span_of(project)).at;
    return set_issuer(c, CREDENTIAL_GOOGLE_FILE, url ? url : "https://oauth2.googleapis.com",
                      "/token", "");
}

static bool choose_google(const struct choice *c, struct credential *credential) {
    struct google_settings *google = &credential->google;
    if (google->metadata_url && google->credentials_file)
        return REFUSE_CHOICE(c, "keep one of credentials_file and metadata_url");
    if (google->metadata_url)
        return set_issuer(c, CREDENTIAL_GOOGLE_METADATA, google->metadata_url,
                          "/computeMetadata/v1/instance/service-accounts/default/token", "");
    if (!fill(c, "GOOGLE_APPLICATION_CREDENTIALS", refine_path, &google->credentials_file) ||
        !need(c, google->credentials_file, "credentials_file"))
        return false;
    struct google_file file;
    struct error why;
    bool is_good = google_file_read(google->credentials_file, &file, &why)
                       ? use_google_file(c, google, &file)
                       : REFUSE_KEY(c->reader, c->map, "credentials_file", "%s", why.message);
    google_file_free(&file);
    return is_good;
}

static bool fill_entra(const struct choice *c, struct entra_settings *entra) {
    return fill(c, "AZURE_TENANT_ID", refine_host_label, &entra->tenant_id) &&
           fill(c, "AZURE_CLIENT_ID", refine_identifier, &entra->client_id) &&
           fill(c, "AZURE_AUTHORITY_HOST", refine_header_value, &entra->authority_host) &&
           (entra->federated_token_file ||
            fill(c, "AZURE_CLIENT_SECRET", refine_header_value, &entra->client_secret)) &&
           (entra->client_secret ||
            fill(c, "AZURE_FEDERATED_TOKEN_FILE", refine_path, &entra->federated_token_file));
}

static bool choose_entra(const struct choice *c, struct credential *credential) {
    struct entra_settings *entra = &credential->entra;
    if (!!entra->client_secret + !!entra->federated_token_file + !!entra->metadata_url > 1)
        return REFUSE_CHOICE(c, "keep one of client_secret, federated_token_file and metadata_url");
    if (entra->metadata_url)
        return set_issuer(c, CREDENTIAL_ENTRA_METADATA, entra->metadata_url,
                          "/metadata/identity/oauth2/token", "");
    if (!fill_entra(c, entra) || !need(c, entra->tenant_id, "tenant_id") ||
        !need(c, entra->client_id, "client_id"))
        return false;
    if (!entra->client_secret && !entra->federated_token_file)
        return REFUSE_CHOICE(c, "give client_secret, federated_token_file or metadata_url");
    const char *host = entra->authority_host ? entra->authority_host : "login.microsoftonline.com";
    char url[2 * KIB], path[IDENTIFIER_MAX];
    snprintf(url, sizeof url, "%s%s", strstr(host, "://") ? "" : "https://", host);
    snprintf(path, sizeof path, "/%s/oauth2/v2.0/token", entra->tenant_id);
    return check_file(c, "federated_token_file", entra->federated_token_file) &&
           set_issuer(c, CREDENTIAL_ENTRA_CLIENT, url, "", path);
}

static bool choose_key(const struct choice *c, struct credential *credential) {
    credential->source = CREDENTIAL_KEY;
    return fill(c, "AWS_BEARER_TOKEN_BEDROCK", refine_api_key, &credential->api_key);
}

static bool choose_key_file(const struct choice *c, struct credential *credential) {
    credential->source = CREDENTIAL_KEY_FILE;
    return check_file(c, NULL, credential->api_key_file);
}

static bool choose_command(const struct choice *c, struct credential *credential) {
    if (c->map->kind != NODE_LIST && strchr(*credential->command, ' '))
        return REFUSE_CHOICE(
            c, "no shell runs it, so write a list, such as [gcloud, auth, print-access-token]");
    const char *file = c->reader->file, *slash = file ? strrchr(file, '/') : NULL;
    credential->directory =
        slash ? arena_copy(c->reader->memory, span_between(file, slash + 1)).at : ".";
    credential->source = CREDENTIAL_COMMAND;
    return credential->directory || REFUSE_FULL(c->reader, c->map);
}

/* For an upstream whose keys say nothing of credentials. */
static enum way way_in_environment(const struct upstream *upstream) {
    for (size_t i = 0; i < upstream->header_count; i++)
        if (upstream->kind == KIND_AZURE || header_carries_key(span_of(upstream->headers[i].name)))
            return WAY_COUNT;
    if (upstream->kind == KIND_BEDROCK && is_set("AWS_BEARER_TOKEN_BEDROCK"))
        return WAY_KEY;
    if (upstream->kind == KIND_BEDROCK &&
        (is_set("AWS_ACCESS_KEY_ID") || is_set("AWS_WEB_IDENTITY_TOKEN_FILE")))
        return WAY_AWS;
    if (upstream->kind == KIND_VERTEX && is_set("GOOGLE_APPLICATION_CREDENTIALS"))
        return WAY_GOOGLE;
    bool has_entra = is_set("AZURE_CLIENT_SECRET") || is_set("AZURE_FEDERATED_TOKEN_FILE");
    return upstream->kind == KIND_AZURE && has_entra ? WAY_ENTRA : WAY_COUNT;
}

static bool identify(const struct choice *c, struct credential *k) {
    const char *texts[] = {k->api_key,
                           k->api_key_file,
                           k->directory,
                           k->aws.access_key_id,
                           k->aws.secret_access_key,
                           k->aws.session_token,
                           k->aws.web_identity_token_file,
                           k->aws.role_arn,
                           k->aws.role_session_name,
                           k->aws.container_token,
                           k->aws.container_token_file,
                           k->google.credentials_file,
                           k->entra.client_id,
                           k->entra.client_secret,
                           k->entra.federated_token_file,
                           k->entra.scope};
    struct span fields[COUNT(texts) + 5 + CONFIG_ARGUMENTS_MAX] = {
        {(const char *)&k->source, sizeof k->source},
        {(const char *)&k->timeout_ms, sizeof k->timeout_ms}};
    size_t count = 2;
    for (size_t i = 0; i < COUNT(texts); i++)
        fields[count++] = span_of(texts[i]);
    for (size_t i = 0; i < k->command_count; i++)
        fields[count++] = span_of(k->command[i]);
    if (k->issuer) {
        fields[count++] = k->issuer->pool_key;
        fields[count++] = k->issuer->url.path;
        fields[count++] = k->issuer->url.query;
    }
    return digest_fields(fields, count, &k->identity) || REFUSE_FULL(c->reader, c->map);
}

bool finish_credential(struct reader *reader, const struct node *map,
                       const struct upstream *upstream, struct replica_settings *replica) {
    static bool (*const choosers[WAY_COUNT])(const struct choice *, struct credential *) = {
        choose_key, choose_key_file, choose_command, choose_aws, choose_google, choose_entra};
    struct credential *credential = &replica->credential;
    enum way way = next_way(map, 0), second = way < WAY_COUNT ? next_way(map, way + 1) : way;
    if (second < WAY_COUNT)
        return REFUSE_KEY(reader, map, way_keys[second], "%s is a credential too; keep one of them",
                          way_keys[way]);
    if (way < WAY_COUNT && upstream->forward_auth)
        return REFUSE_KEY(reader, map, "forward_auth",
                          "it sends the caller's key, and %s sends pacer's; keep one of them",
                          way_keys[way]);
    if (way == WAY_COUNT && !upstream->forward_auth)
        way = way_in_environment(upstream);
    if (credential->timeout_ms == NONE)
        credential->timeout_ms = TIMEOUT_MS;
    if (way == WAY_COUNT)
        return true;
    const struct node *own = tree_get(map, way_keys[way]);
    struct choice choice = {reader, own ? own : map, upstream, replica};
    size_t outside = reader_enter(reader, way_keys[way]);
    bool is_good = choosers[way](&choice, credential) && identify(&choice, credential);
    reader->path.len = outside;
    return is_good;
}
