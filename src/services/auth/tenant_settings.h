/* tenant_settings.h: what PUT /pacer/tenants/NAME sets, which is stored as that JSON object.
 * Pure functions. */
#pragma once
#include <jansson.h>

#include "core/config/config.h"

struct tenant_settings {
    const char *tier; /* borrowed; NULL leaves it to the file */
    bool is_suspended;
    unsigned overridden; /* a bit for each limit */
    struct tier limits;
};

/* Checks a change, and makes it to `settings`. A member that is null is removed. */
MUST_USE bool tenant_settings_merge(json_t *settings, json_t *change, const struct config *config,
                                    struct error *error);
/* Passes over what it does not know, which a later pacer may have stored. */
struct tenant_settings tenant_settings_read(const json_t *settings);
/* Changes the plan that the file gives the tenant. With `keeps_tier`, not its tier. One whose tier
 * the file lacks is suspended, as any other tier might allow it more. */
void tenant_settings_adjust(const struct tenant_settings *settings, const struct config *config,
                            bool keeps_tier, struct tenant_plan *plan);
/* NULL if the file has none of that name. */
const struct tier *tier_named(const struct config *config, const char *name);
/* A tier's weight and limits, with null for no limit. NULL without memory. */
json_t *tenant_settings_describe(const struct tier *tier);
