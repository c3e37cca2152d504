/* jobs_client.h: asks a running gateway, and waits for the answer. Main thread.
 * Owns its loop and connections. Borrows its settings. */
#pragma once
#include "lib/net/http/fetch.h"

/* Each may be NULL. */
struct client_settings {
    const char *url, *config_file, *ca_file;
    const char *key, *tenant, *user, *run, *idempotency_key;
};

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
 * PACER_KEY. Close it after a failure too. */
MUST_USE bool client_open(struct client *client, const struct client_settings *settings);
void client_close(struct client *client);

struct client_request {
    const char *method;
    struct span path, query, body;
    /* May be NULL. Called as a success's body grows; false ends the request, as a success. */
    bool (*consume)(void *context, struct buf *body);
    void *context;
};

/* False, with `why`, unless the whole of a 2xx has come. */
MUST_USE bool client_ask(struct client *client, const struct client_request *request);
