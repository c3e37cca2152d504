/* configurations.h: the outline (core/config/outline.h) of each configuration that has been in
 * force, and since when. Reading is on the connection's thread; failures are left in the database.
 */
#pragma once
#include "core/config/config.h"
#include "services/store/schema.h"

struct store;
/* Hands it to the store's writer, as in force from now on. Any thread. */
void configurations_add(struct store *store, const char *outline);

/* The text is valid during the call only. False ends the scan. */
typedef bool configuration_visitor(void *context, int64_t since_us, struct span outline);
/* Visits those that came into force before that time, the newest first. */
void configurations_scan(struct database *db, int64_t before_us, configuration_visitor *visit,
                         void *context);

/* The handler of their notes. It removes those that no trace is left of. */
void configurations_apply(struct database *db, struct span note);
