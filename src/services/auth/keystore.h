/* keystore.h: the thread that keeps the index in step with the tables of keys and tenants, and does
 * the loops' work with those tables. With PostgreSQL it looks for other nodes' changes twice a
 * second. Without, it sleeps until it is asked, and makes its file at the first request.
 * Owns the thread and its connections, holds the first configuration, and borrows the index. */
#pragma once
#include "lib/net/io/loop.h"
#include "services/auth/key_index.h"

/* In a data directory that has had keys, in the file or in the database. */
#define HAD_KEYS_FILE "had-keys"

struct keystore;

/* Told of each deletion of a tenant's data that the node has not heard of, even if others have
 * finished it. At the start, it is told of those that are unfinished. */
struct deletion_listener {
    void (*hear)(void *context, struct span tenant, bool is_new /* memory may have the data */);
    void *context;
};

/* These three are for the main thread, which holds the directory's lock. The index is filled before
 * the first returns. `is_cut_off`: PostgreSQL has just failed, so do not wait for it. */
struct keystore *keystore_start(struct key_index *index, const struct config *config,
                                bool is_cut_off, struct deletion_listener listener,
                                struct error *error);
/* Before any request is served under that configuration. */
void keystore_configure(struct keystore *keystore, const struct config *config);
/* After the last command has ended. Accepts NULL. */
void keystore_stop(struct keystore *keystore);

/* A piece of work with the tables. Its owner must stay until `done` has run. By then this node's
 * index has what it wrote. */
struct key_command {
    /* On the keystore's thread. If it `writes`, inside a transaction that others may share. */
    void (*work)(struct key_command *command, struct database *db);
    bool writes;
    struct task done; /* on the loop again */
    bool failed;      /* what it wrote may or may not have been stored */
    const char *why;

    struct loop *loop;
    struct link link;
};

/* From that loop's thread. */
void keystore_ask(struct keystore *keystore, struct loop *loop, struct key_command *command);
