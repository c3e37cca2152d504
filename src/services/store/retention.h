/* retention.h: removes what is too old, and the oldest of what does not fit.
 * On the connection's thread. */
#pragma once
#include "core/config/config.h"
#include "services/store/schema.h"

/* Does one short piece of what is due, in a transaction of its own. False when nothing was due, in
 * which case nothing was written, or when it failed. */
bool retention_step(struct database *db, const struct retention *retention, int64_t now_us);
/* Takes such steps for a moment. True if more may be due. */
bool retention_work(struct database *db, const struct retention *retention);

/* From the oldest to the newest that was ever removed of a resolution; {0, 0} if nothing was. */
struct period retention_removed(struct database *db, enum resolution resolution);
/* Widens that period. Inside the caller's transaction. */
void retention_note_removed(struct database *db, enum resolution resolution, struct period gone);
