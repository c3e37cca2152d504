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
/* Puts the tenant's own limits in place of the tier's. */
void tenant_settings_apply(const struct tenant_settings *settings, struct tier *tier);
/* A tier's weight and limits, with null for no limit. NULL without memory. */
json_t *tenant_settings_describe(const struct tier *tier);
