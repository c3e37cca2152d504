#include "app/admin/admin.h"

#include "app/admin/tenant_data.h"
#include "lib/base/log.h"
#include "services/auth/keystore.h"

/* A new node that cannot reach PostgreSQL has only its file to tell it that keys are needed. */
static bool check_file_has_keys(const struct key_index *keys, const struct config *config,
                                struct error *error) {
    return !config->open_access || !config->cluster.postgres || !key_index_is_closed(keys) ||
           FAIL(error, "the file has no keys, but this gateway has had some. Keep at least one "
                       "under \"keys\", so that a new node is closed even while PostgreSQL is "
                       "down. To run without keys, use a new data_dir and database");
}

bool admin_start(struct admin *admin, struct state *state, struct store *store, struct cache *cache,
                 struct cache *idempotent_answers, struct error *error) {
    const struct config *config = state->config;
    admin->tenant_data = tenant_data_new(
        config, (struct tenant_memories){cache, idempotent_answers, state->commons});
    if (!admin->tenant_data)
        return FAIL(error, "out of memory");
    admin->keystore =
        keystore_start(state->commons->keys, config, store_counts(store).is_cut_off,
                       (struct deletion_listener){tenant_data_hear, admin->tenant_data}, error);
    if (!admin->keystore || !check_file_has_keys(state->commons->keys, config, error))
        return false;
    if (config->open_access && !auth_is_open(&state->auth))
        log_line(LOG_WARNING,
                 "the configuration has no keys, but this gateway has had some, so it lets in only "
                 "those that are stored. To run without keys, use a new data_dir");
    struct error lack;
    if (!key_index_check_tiers(state->commons->keys, config, NULL, &lack))
        log_line(LOG_WARNING, "some tenants are suspended, as %s", lack.message);
    return true;
}

bool admin_allows_reload(const struct state *state, const struct config *config,
                         struct error *error) {
    const struct key_index *keys = state->commons->keys;
    if (config->open_access && !state->config->open_access && !key_index_has_had_keys(keys))
        return FAIL(error, "the file has no keys, which would lock every caller out; keep at least "
                           "one key, or start pacer on a new data_dir to run without any");
    return check_file_has_keys(keys, config, error) &&
           key_index_check_tiers(keys, config, state->config, error);
}

void admin_configure(struct admin *admin, const struct config *config) {
    keystore_configure(admin->keystore, config);
}

void admin_stop(struct admin *admin) {
    keystore_stop(admin->keystore);
    tenant_data_free(admin->tenant_data);
}
