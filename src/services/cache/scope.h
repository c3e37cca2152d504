/* scope.h: who may share an entry. Pure functions. */
#pragma once
#include "core/config/config.h"
#include "services/cache/hasher.h"

/* The role and the user may be absent. */
struct asker {
    struct span tenant, workflow, role, user;
};

/* "no_user" or "no_role" if the scope's identity is missing, else NULL. */
static inline const char *scope_missing(enum cache_scope scope, struct span role,
                                        struct span user) {
    if (scope == CACHE_PER_USER)
        return user.at ? NULL : "no_user";
    return scope == CACHE_PER_ROLE && !role.at ? "no_role" : NULL;
}

static inline void scope_add(struct hasher *h, const struct cache_settings *settings,
                             const struct asker *asker) {
    hasher_add(h, asker->tenant);
    hasher_add(h, asker->workflow);
    hasher_add(h, span_of(settings->version));
    hasher_add_number(h, settings->scope);
    hasher_add(h, settings->scope == CACHE_PER_TENANT ? SPAN_NONE : asker->role);
    hasher_add(h, settings->scope == CACHE_PER_USER ? asker->user : SPAN_NONE);
}
