/* spare_room.h: when an upstream can take work that nobody waits for, such as a shadow call.
 * Background work is owed some progress, and may cost foreground a little. This is owed none, so it
 * stays out of the queue until it costs nothing. Pure; the caller does the locking. */
#pragma once
#include "core/policy/scheduler/scheduler.h"

bool scheduler_has_spare_room(struct scheduler *scheduler, int64_t now);
