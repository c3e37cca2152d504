/* How a deployment is signed in to: its key, its cloud's credential, and its headers. */
#include "app/import/litellm_parts.h"
#include "core/config/refine.h"

static void read_bedrock(struct import *im, const struct deployment *d, json_t *account) {
    static const char *const keys[][2] = {{"aws_access_key_id", "access_key_id"},
                                          {"aws_secret_access_key", "secret_access_key"},
                                          {"aws_session_token", "session_token"}};
    const char *region = spell_value(im, PARAM("aws_region_name"), refine_host_label);
    bool has_own_name = variable_is_given(im, "AWS_REGION_NAME");
    put_text(account, "region",
             region ? region : spell_variable(im, has_own_name ? "AWS_REGION_NAME" : "AWS_REGION"));
    if (json_object_get(account, "api_key") || !PARAM(keys[0][0]) || !PARAM(keys[1][0]))
        return;
    json_t *aws = json_object();
    for (size_t i = 0; i < COUNT(keys); i++)
        put_text(aws, keys[i][1], spell_secret(im, PARAM(keys[i][0]), "AWS", keys[i][1]));
    put_new(account, "aws", aws);
}

static void read_vertex(struct import *im, const struct deployment *d, json_t *account) {
    struct setting *place = PARAM("vertex_location"), *owner = PARAM("vertex_project"),
                   *file = PARAM("vertex_credentials");
    const char *region = spell_value(
        im, place ? place : setting_get(im->library, "vertex_location"), refine_host_label);
    const char *project = spell_value(
        im, owner ? owner : setting_get(im->library, "vertex_project"), refine_identifier);
    if (!region && variable_is_given(im, "VERTEXAI_LOCATION"))
        region = spell_variable(im, "VERTEXAI_LOCATION");
    put_text(account, "region", region ? region : "us-central1");
    put_text(account, "project", project ? project : spell_variable(im, "VERTEXAI_PROJECT"));
    if (!file || !file->text || json_object_get(account, "api_key") ||
        span_is(span_of(value_variable(im, file)),
                "GOOGLE_APPLICATION_CREDENTIALS")) /* the default */
        return;
    bool is_path = span_ends(span_of(file->text), ".json");
    const char *path = is_path ? spell_value(im, file, refine_path) : NULL;
    if (!path)
        setting_remark(file, "its variable must hold the path of the key's file, not the key");
    put_new(account, "google",
            json_pack("{ss}", "credentials_file",
                      path ? path : spell_secret(im, file, "VERTEX", "CREDENTIALS_FILE")));
}

static void read_entra(struct import *im, const struct deployment *d, json_t *account) {
    if (json_object_get(account, "api_key") || !PARAM("client_secret"))
        return;
    json_t *entra = json_object();
    put_text(entra, "tenant_id", spell_value(im, PARAM("tenant_id"), refine_host_label));
    put_text(entra, "client_id", spell_value(im, PARAM("client_id"), refine_identifier));
    put_text(entra, "client_secret",
             spell_secret(im, PARAM("client_secret"), "AZURE", "CLIENT_SECRET"));
    put_new(account, "entra", entra);
}

static void read_header(struct import *im, const struct deployment *d, struct setting *one,
                        json_t *headers) {
    static const char *const public[] = {
        "http-referer",   "referer",           "x-title",     "user-agent",   "accept",
        "anthropic-beta", "anthropic-version", "openai-beta", "content-type", "editor-version"};
    struct span name = span_of(one->key);
    struct error why;
    const char *key;
    json_t *earlier;
    if (!header_check_name(name, &why)) {
        setting_remark(one, "pacer cannot send a header of that name");
        return;
    }
    json_object_foreach(headers, key, earlier)
        if (span_is_nocase(name, key))
            return;
    /* A referer is a URL, and may have a password or a query. */
    bool is_public = span_index_nocase(name, public, COUNT(public)) != NONE && one->text &&
                     !strpbrk(one->text, "@?");
    if (json_object_size(headers) < 63)
        put_text(headers, one->key,
                 is_public ? spell_value(im, one, refine_header_value)
                           : spell_secret(im, one, d->label, one->key));
}

/* Returns whether one of them takes the place of the key. */
static bool read_headers(struct import *im, const struct deployment *d) {
    struct setting *maps[] = {PARAM("extra_headers"), PARAM("headers")};
    json_t *headers = json_object(), *value;
    const char *key, *own = kind_traits[deployment_endpoint(d)->kind].key_header;
    bool has_key = false;
    for (size_t i = 0; i < COUNT(maps); i++)
        SETTING_EACH(one, maps[i] && maps[i]->kind == NODE_MAP ? maps[i] : NULL)
            read_header(im, d, one, headers);
    if (deployment_endpoint(d)->kind == KIND_OPENAI)
        put_text(headers, "openai-organization",
                 spell_value(im, PARAM("organization"), refine_header_value));
    json_object_foreach(headers, key, value)
        has_key |= strcasecmp(key, own) == 0;
    if (json_object_size(headers))
        json_object_set(d->upstream, "headers", headers);
    json_decref(headers);
    return has_key;
}

void credential_read(struct import *im, const struct deployment *d, json_t *account) {
    const struct endpoint *endpoint = deployment_endpoint(d);
    bool has_header = read_headers(im, d);
    if (has_header)
        setting_remark(PARAM("api_key"), "a header of the same deployment takes its place");
    else
        put_text(account, "api_key", spell_secret(im, PARAM("api_key"), d->label, "API_KEY"));
    if (endpoint->kind == KIND_BEDROCK)
        read_bedrock(im, d, account);
    else if (endpoint->kind == KIND_VERTEX)
        read_vertex(im, d, account);
    else if (endpoint->kind == KIND_AZURE && !has_header)
        read_entra(im, d, account);
    if (has_header || json_object_get(account, "api_key") || json_object_get(account, "entra") ||
        !endpoint->stem || endpoint->kind == KIND_BEDROCK || endpoint->kind == KIND_VERTEX)
        return;
    const char *name = import_format(im, "%s_API_KEY", endpoint->stem);
    if (!variable_is_given(im, name) && endpoint->other_key &&
        variable_is_given(im, endpoint->other_key))
        name = endpoint->other_key;
    if (!endpoint->is_local || variable_is_given(im, name))
        put_text(account, "api_key", spell_variable(im, name));
}
