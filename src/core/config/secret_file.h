/* secret_file.h: reads the files that hold credentials. They block, so call them off the event
 * loops. No error repeats what a file holds. */
#pragma once
#include <jansson.h>
#include <openssl/types.h>

#include "lib/base/buf.h"
#include "lib/base/error.h"

#define SECRET_BYTES_MAX (64 * KIB)

/* Makes `text` UTF-8, with no byte order mark. */
void secret_decode(struct buf *text);
/* Leaves in `text` the one key or token that it holds. */
MUST_USE bool secret_refine(struct buf *text, struct error *error);
/* Both, for a file. `key` starts empty. */
MUST_USE bool secret_file_read(const char *path, struct buf *key, struct error *error);

/* A service account's key, or what "gcloud auth application-default login" writes. */
struct google_file {
    json_t *json;
    EVP_PKEY *private_key; /* NULL for a user, who has a refresh token */
};

/* Free it after a failure too. */
MUST_USE bool google_file_read(const char *path, struct google_file *file, struct error *error);
/* A member's text, or NULL. */
const char *google_file_text(const struct google_file *file, const char *name);
void google_file_free(struct google_file *file);
