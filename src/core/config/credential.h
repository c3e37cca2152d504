/* credential.h: how pacer proves who it is to one replica of an upstream. Part of a configuration,
 * which owns it. Most of this text is secret, so never show it. */
#pragma once
#include "lib/base/digest.h"
#include "lib/net/io/origin.h"

enum credential_source {
    CREDENTIAL_NONE,
    CREDENTIAL_KEY,
    /* The rest are applied as a request leaves: see services/upstream/credentials/. */
    CREDENTIAL_KEY_FILE,
    CREDENTIAL_COMMAND,
    CREDENTIAL_AWS_KEYS,
    CREDENTIAL_AWS_WEB_IDENTITY,
    CREDENTIAL_AWS_CONTAINER,
    CREDENTIAL_GOOGLE_FILE,
    CREDENTIAL_GOOGLE_METADATA,
    CREDENTIAL_ENTRA_CLIENT,
    CREDENTIAL_ENTRA_METADATA,
    CREDENTIAL_SOURCE_COUNT
};

struct aws_settings {
    const char *access_key_id, *secret_access_key, *session_token;
    const char *web_identity_token_file, *role_arn, *role_session_name, *sts_url;
    const char *container_url, *container_token, *container_token_file;
};

struct google_settings {
    const char *credentials_file, *token_url, *metadata_url;
};

struct entra_settings {
    const char *tenant_id, *client_id, *client_secret, *federated_token_file;
    const char *authority_host, *scope, *metadata_url;
};

struct credential {
    enum credential_source source;
    const char *api_key, *api_key_file;
    const char **command;
    size_t command_count;
    const char *directory; /* where the command runs */
    int64_t timeout_ms;    /* on getting one token */
    struct aws_settings aws;
    struct google_settings google;
    struct entra_settings entra;
    struct origin *issuer;  /* the whole URL that gives tokens, or NULL */
    struct digest identity; /* equal where two would get the same tokens */
};

/* The key of the configuration that chose this source, for messages. */
const char *credential_key_name(const struct credential *credential);
