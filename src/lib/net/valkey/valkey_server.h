/* valkey_server.h: a Valkey or Redis server, and how to sign in to it.
 * Making one may read files, so do it off the event loops. Once made it is immutable, and any
 * thread may use it. Owns all that it points to. */
#pragma once
#include "lib/net/io/origin.h"

struct valkey_server {
    struct origin *origin;
    struct span user, password; /* decoded; either may be empty */
    int64_t database;
    int64_t timeout_ms; /* a server that owes a reply and is silent this long counts as down */
};

/* redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS. `ca_file` may be NULL,
 * for the system's store. An error never repeats the URL. */
struct valkey_server *valkey_server_new(const char *url, const char *ca_file, int64_t timeout_ms,
                                        struct error *error);
void valkey_server_free(struct valkey_server *server); /* accepts NULL */
