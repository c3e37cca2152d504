#include "core/config/secret_file.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <sys/stat.h>

#include "core/config/refine.h"
#include "lib/base/text.h"

void secret_decode(struct buf *text) {
    if (text_is_utf16(buf_span(text))) {
        struct buf wide = buf_take(text);
        text_add_from_utf16(text, buf_span(&wide));
        buf_free(&wide);
    }
    buf_drop(text, text->len - text_skip_bom(buf_span(text)).len);
}

bool secret_refine(struct buf *text, struct error *error) {
    struct span key = span_trim(buf_span(text));
    if (!key.len)
        return FAIL(error, "it is empty");
    if (memchr(key.at, '\0', key.len))
        return FAIL(error, "it is not text in UTF-8, or in UTF-16 with a byte order mark");
    if (span_contains(key, "\n") || span_contains(key, "\r"))
        return FAIL(error, "it has several lines; it must hold the key alone");
    if (!refine_api_key(text, error))
        return false;
    key = buf_span(text);
    struct span rest = key, name = span_cut(&rest, '=');
    bool is_assignment = rest.len && *rest.at != '=' && span_is_word(name, "_");
    return (!is_assignment && !memchr(key.at, ' ', key.len) && !strchr("\"'{", *key.at)) ||
           FAIL(error, "it must hold the key alone, with no name, quotes or spaces");
}

/* The key itself is easily given in place of its path, so a path that is not there is not shown.
 * A pipe would block the reader for ever. */
static bool read_text(const char *path, struct buf *text, struct error *error) {
    struct stat status;
    if (stat(path, &status) != 0)
        return FAIL(error, "cannot read the file: %s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return FAIL(error, "%s is not a regular file", path);
    if ((size_t)status.st_size >= SECRET_BYTES_MAX)
        return FAIL(error, "%s is too large to be a credential", path);
    if (!buf_read_file(text, path, error))
        return false;
    secret_decode(text);
    return true;
}

bool secret_file_read(const char *path, struct buf *key, struct error *error) {
    return read_text(path, key, error) &&
           (secret_refine(key, error) || FAIL(error, "%s: %s", path, error->message));
}

const char *google_file_text(const struct google_file *file, const char *name) {
    return json_string_value(json_object_get(file->json, name));
}

static bool read_private_key(struct google_file *file, struct error *error) {
    BIO *pem = BIO_new_mem_buf(google_file_text(file, "private_key"), -1);
    /* With a password given, an encrypted key does not ask at the terminal. */
    file->private_key = pem ? PEM_read_bio_PrivateKey(pem, NULL, NULL, (char[]){""}) : NULL;
    BIO_free(pem);
    ERR_clear_error();
    return (file->private_key && EVP_PKEY_is_a(file->private_key, "RSA")) ||
           FAIL(error, "its private_key is not an RSA key in PEM");
}

static bool check_members(struct google_file *file, struct error *error) {
    static const char *const needed[][4] = {{"client_email", "private_key"},
                                            {"client_id", "client_secret", "refresh_token"}};
    const char *type = google_file_text(file, "type");
    int row =
        span_choice(span_of(type ? type : "service_account"), "service_account|authorized_user");
    if (row == NONE)
        return FAIL(error,
                    "its type is not service_account or authorized_user; for any other, use "
                    "token_command: [gcloud, auth, application-default, print-access-token]");
    for (const char *const *name = needed[row]; *name; name++)
        if (!google_file_text(file, *name))
            return FAIL(error, "it has no \"%s\"", *name);
    return row == 1 || read_private_key(file, error);
}

bool google_file_read(const char *path, struct google_file *file, struct error *error) {
    struct buf text = buf_with_limit(2 * SECRET_BYTES_MAX);
    json_error_t fault = {0};
    bool was_read = read_text(path, &text, error);
    *file = (struct google_file){
        was_read ? json_loadb(buf_span(&text).at, text.len, 0, &fault) : NULL, NULL};
    buf_free(&text);
    if (was_read && !file->json)
        return FAIL(error, "%s is not JSON: see its line %d", path, MAX(fault.line, 1));
    return was_read && (check_members(file, error) || FAIL(error, "%s: %s", path, error->message));
}

void google_file_free(struct google_file *file) {
    json_decref(file->json);
    EVP_PKEY_free(file->private_key);
}
