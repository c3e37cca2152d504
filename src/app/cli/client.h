/* client.h: asks a running gateway, and waits for the answer. Main thread. A client lasts as long
 * as the process. */
#pragma once
#include "app/cli/command.h"
#include "lib/net/http/fetch.h"

/* Each may be NULL. */
struct client_settings {
    const char *url, *config_file, *ca_file;
    const char *key, *tenant, *user, *run, *idempotency_key;
};

/* Rows for a command's table of flags. */
// clang-format off
#define CLIENT_FLAGS(settings, about_key)                                                          \
    {"url", FLAG_TEXT, &(settings)->url, "URL",                                                    \
     .help = "The gateway (default: PACER_URL, or where ./pacer.yaml listens)"},                   \
    {"config", FLAG_TEXT, &(settings)->config_file, "FILE", "Ask the gateway of this file",        \
     .letter = 'c'},                                                                               \
    {"key", FLAG_TEXT, &(settings)->key, "KEY", .help = about_key " (default: PACER_KEY)"},        \
    {"ca-file", FLAG_TEXT, &(settings)->ca_file, "FILE",                                           \
     .help = "Trust these certificate authorities"}
// clang-format on

struct client {
    const struct client_settings *settings;
    struct loop *loop;
    struct pool *pool;
    struct origin *origin;
    struct buf body; /* of the last answer; a consumer drops what it has used */
    int status;      /* of that answer; 0 if there was none */
    struct error why;
};

/* Takes the address from `url`, PACER_URL or the configuration, and the key from `key` or
 * PACER_KEY. Ends the process if it cannot. */
void client_open(struct client *client, const struct client_settings *settings);

struct client_request {
    const char *method;
    struct span path, query, body;
    /* May be NULL. Called as a success's body grows; false ends the request, as a success. */
    bool (*consume)(void *context, struct buf *body);
    void *context;
};

/* False, with `why`, unless the whole of a 2xx has come. */
MUST_USE bool client_ask(struct client *client, const struct client_request *request);
