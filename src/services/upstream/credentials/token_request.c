#include "services/upstream/credentials/token_request.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "core/config/secret_file.h"
#include "lib/base/base64.h"
#include "lib/base/text.h"
#include "lib/net/http/fetch.h"

struct asking {
    const struct credential *credential;
    int64_t unix_s;
    struct buf *form; /* the body of a POST */
    struct buf query, headers;
    struct buf secret; /* from a file, or just made */
    struct error *error;
};

static void add_field(struct buf *form, const char *name, const char *value) {
    buf_printf(form, "%s%s=", form->len ? "&" : "", name);
    text_add_percent_encoded(form, span_of(value), URL_RESERVED);
}

static bool ask_sts(struct asking *a) {
    const struct aws_settings *aws = &a->credential->aws;
    if (!secret_file_read(aws->web_identity_token_file, &a->secret, a->error))
        return false;
    add_field(a->form, "Action", "AssumeRoleWithWebIdentity");
    add_field(a->form, "Version", "2011-06-15");
    add_field(a->form, "RoleArn", aws->role_arn);
    add_field(a->form, "RoleSessionName",
              aws->role_session_name ? aws->role_session_name : "pacer");
    add_field(a->form, "WebIdentityToken", buf_text(&a->secret));
    return true;
}

static bool ask_container(struct asking *a) {
    const struct aws_settings *aws = &a->credential->aws;
    if (!aws->container_token_file)
        buf_add_text(&a->secret, aws->container_token);
    else if (!secret_file_read(aws->container_token_file, &a->secret, a->error))
        return false;
    if (a->secret.len)
        http_add_header(&a->headers, SPAN("authorization"), buf_span(&a->secret));
    return true;
}

static void add_base64url(struct buf *out, struct span bytes) {
    size_t from = out->len;
    base64_add_encoded(out, bytes);
    while (out->len > from && out->data[out->len - 1] == '=')
        out->len--;
    for (char *c = out->data + from; out->len > from && c < out->data + out->len; c++)
        *c = (char)(*c == '+' ? '-' : *c == '/' ? '_' : *c);
}

/* Takes the JSON. */
static void add_jwt_part(struct buf *jwt, json_t *json) {
    char *text = json_dumps(json, JSON_COMPACT);
    add_base64url(jwt, span_of(text));
    jwt->failed |= !text;
    free(text);
    json_decref(json);
}

/* The audience is Google's own, wherever the request goes: so it is in Google's SDK. */
static bool write_assertion(struct buf *jwt, const struct google_file *file, int64_t unix_s) {
    add_jwt_part(jwt, json_pack("{ssssss*}", "alg", "RS256", "typ", "JWT", "kid",
                                google_file_text(file, "private_key_id")));
    buf_add_char(jwt, '.');
    add_jwt_part(jwt, json_pack("{sssssssIsI}", "iss", google_file_text(file, "client_email"),
                                "scope", "https://www.googleapis.com/auth/cloud-platform", "aud",
                                "https://oauth2.googleapis.com/token", "iat", (json_int_t)unix_s,
                                "exp", (json_int_t)unix_s + 3600));
    unsigned char signature[KIB];
    size_t len = sizeof signature;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_signed =
        context && !jwt->failed &&
        EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, file->private_key) == 1 &&
        EVP_DigestSign(context, signature, &len, (unsigned char *)jwt->data, jwt->len) == 1;
    EVP_MD_CTX_free(context);
    buf_add_char(jwt, '.');
    add_base64url(jwt, (struct span){(const char *)signature, is_signed ? len : 0});
    return is_signed;
}

static bool ask_google(struct asking *a) {
    static const char *const of_a_user[] = {"client_id", "client_secret", "refresh_token"};
    struct google_file file;
    bool is_good = google_file_read(a->credential->google.credentials_file, &file, a->error);
    if (is_good && file.private_key) {
        is_good = write_assertion(&a->secret, &file, a->unix_s) ||
                  FAIL(a->error, "its private_key cannot sign");
        add_field(a->form, "grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
        add_field(a->form, "assertion", buf_text(&a->secret));
    } else if (is_good) {
        add_field(a->form, "grant_type", "refresh_token");
        for (size_t i = 0; i < COUNT(of_a_user); i++)
            add_field(a->form, of_a_user[i], google_file_text(&file, of_a_user[i]));
    }
    google_file_free(&file);
    return is_good;
}

static bool ask_google_metadata(struct asking *a) {
    buf_add_text(&a->headers, "metadata-flavor: Google\r\n");
    return true;
}

static bool ask_entra(struct asking *a) {
    const struct entra_settings *entra = &a->credential->entra;
    add_field(a->form, "grant_type", "client_credentials");
    add_field(a->form, "client_id", entra->client_id);
    add_field(a->form, "scope", entra->scope);
    if (entra->client_secret) {
        add_field(a->form, "client_secret", entra->client_secret);
        return true;
    }
    if (!secret_file_read(entra->federated_token_file, &a->secret, a->error))
        return false;
    add_field(a->form, "client_assertion_type",
              "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    add_field(a->form, "client_assertion", buf_text(&a->secret));
    return true;
}

static bool ask_entra_metadata(struct asking *a) {
    const struct entra_settings *entra = &a->credential->entra;
    struct span resource = span_of(entra->scope);
    resource.len -= span_ends(resource, "/.default") ? strlen("/.default") : 0;
    buf_add(&a->secret, resource);
    if (!span_contains(a->credential->issuer->url.query, "api-version="))
        add_field(&a->query, "api-version", "2018-02-01");
    add_field(&a->query, "resource", buf_text(&a->secret));
    if (entra->client_id)
        add_field(&a->query, "client_id", entra->client_id);
    buf_add_text(&a->headers, "metadata: true\r\n");
    return true;
}

bool token_request_write(const struct credential *credential, int64_t unix_s, struct buf *head,
                         struct buf *body, struct error *error) {
    static bool (*const askers[CREDENTIAL_SOURCE_COUNT])(struct asking *) = {
        [CREDENTIAL_AWS_WEB_IDENTITY] = ask_sts, [CREDENTIAL_AWS_CONTAINER] = ask_container,
        [CREDENTIAL_GOOGLE_FILE] = ask_google,   [CREDENTIAL_GOOGLE_METADATA] = ask_google_metadata,
        [CREDENTIAL_ENTRA_CLIENT] = ask_entra,   [CREDENTIAL_ENTRA_METADATA] = ask_entra_metadata};
    struct buf empty = buf_with_limit(SECRET_BYTES_MAX);
    struct asking a = {credential, unix_s, body, empty, empty, empty, error};
    bool is_good = askers[credential->source](&a);
    fetch_add_request_line(head, credential->issuer, body->len ? SPAN("POST") : SPAN("GET"),
                           SPAN(""), buf_span(&a.query));
    buf_add(head, buf_span(&a.headers));
    if (body->len)
        buf_printf(head,
                   "content-type: application/x-www-form-urlencoded\r\ncontent-length: %zu\r\n",
                   body->len);
    buf_add_text(head, "\r\n");
    head->failed |= body->failed || a.query.failed || a.headers.failed || a.secret.failed;
    buf_free(&a.query);
    buf_free(&a.headers);
    buf_free(&a.secret);
    return is_good;
}
