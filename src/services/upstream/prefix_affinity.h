/* prefix_affinity.h: remembers the replica to which each prompt prefix went last, so that the next
 * turn finds it in that cache. Any thread, without locks. It holds hashes only, in fixed memory:
 * the newest few hundred thousand. */
#pragma once
#include "core/api/references.h"
#include "core/config/config.h"

struct prefix_affinity;

struct prefix_affinity *prefix_affinity_new(void); /* one block, for free() */

void prefix_affinity_note(struct prefix_affinity *affinity, const struct references *issued,
                          const struct upstream *upstream, size_t replica);
/* The replica of that upstream which issued the newest reference that is known; NONE if none is
 * known, or another upstream issued it. */
int prefix_affinity_find(const struct prefix_affinity *affinity, const struct references *used,
                         const struct upstream *upstream);
