/* prefix_affinity.h: remembers the replica to which each prompt prefix went last, so that the next
 * turn finds it in that cache. Any thread, without locks. It holds hashes only, in fixed memory:
 * the newest few hundred thousand. */
#pragma once
#include "core/api/references.h"
#include "core/config/config.h"

struct issuers;

struct issuers *issuers_new(void);
void issuers_free(struct issuers *issuers);

void issuers_note(struct issuers *issuers, const struct references *issued,
                  const struct upstream *upstream, size_t replica);
/* The replica of that upstream which issued the newest reference that is known; NONE if none is
 * known, or another upstream issued it. */
int issuers_find(const struct issuers *issuers, const struct references *used,
                 const struct upstream *upstream);
