/* key_index.h: the stored keys and tenants in memory, so that no call asks the database. It owns
 * copies of them, and outlives reloads. Any thread may look them up, with no lock; the keystore's
 * thread alone changes them. */
#pragma once
#include "core/config/config.h"
#include "lib/base/arena.h"
#include "services/auth/key_rows.h"

enum { KEY_INDEX_MAX = 1000000 }; /* keys, and as many tenants */

struct key_index;

/* NULL without memory. */
struct key_index *key_index_new(void);
void key_index_free(struct key_index *index); /* accepts NULL */

/* These two give a copy in the arena, whose workflows are the configuration's. NULL if there is
 * none, if it has expired, or if the arena has failed. */
const struct access_key *key_index_find(const struct key_index *index, const struct config *config,
                                        struct span secret, struct arena *arena);
const struct access_key *key_index_find_id(const struct key_index *index,
                                           const struct config *config, struct span id,
                                           struct arena *arena);
/* Whether a key with that id still works. */
bool key_index_has_id(const struct key_index *index, struct span id);
/* Changes a plan by what is stored for that tenant. With `keeps_tier`, not its tier. */
void key_index_adjust_plan(const struct key_index *index, const struct config *config,
                           struct span tenant, bool keeps_tier, struct tenant_plan *plan);
/* Whether any stored key has been seen since the start. */
bool key_index_has_had_keys(const struct key_index *index);
/* False, with an example, if a tenant has a tier that `config` lacks. With `was`, which may be
 * NULL, only that configuration's tiers count. It reads every tenant, so it is not for a loop. */
MUST_USE bool key_index_check_tiers(const struct key_index *index, const struct config *config,
                                    const struct config *was, struct error *error);

/* Once it is closed, nobody is let in without a key. Nothing opens it again. Any thread. */
void key_index_close(struct key_index *index);
bool key_index_is_closed(const struct key_index *index);

/* The rest is for the writer. Takes the rows after that change; or with NONE all, in place of those
 * that it has. A failure is left in the database, and calling it again mends it. */
void key_index_load(struct key_index *index, struct database *db, int64_t after);
void key_index_load_tenants(struct key_index *index, struct database *db, int64_t after);
void key_index_drop_expired(struct key_index *index);
size_t key_index_key_count(const struct key_index *index);
size_t key_index_tenant_count(const struct key_index *index);
