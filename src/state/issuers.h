/* issuers.h: remembers which replica issued a response id, item id or signature, so that a request
 * that refers to it goes back there. A second one does the same for prompt prefixes.
 * Any thread, without locks.
 * It holds hashes only, in fixed memory: the newest few hundred thousand. */
#pragma once
#include "config/config.h"
#include "dialect/references.h"
#include "net/valkey.h"

#define ISSUERS_CHANNEL "issuers"

struct issuers;

struct issuers *issuers_new(void);
void issuers_free(struct issuers *issuers);

void issuers_note(struct issuers *issuers, const struct references *issued,
                  const struct upstream *upstream, size_t replica);
/* Tells the other nodes the same. On the client's loop; accepts a NULL client. */
void issuers_publish(struct valkey *valkey, const struct references *issued,
                     const struct upstream *upstream, size_t replica);
void issuers_hear(struct issuers *issuers, struct span message);
/* The replica of that upstream which issued the newest reference that is known; NONE if none is
 * known, or another upstream issued it. */
int issuers_find(const struct issuers *issuers, const struct references *used,
                 const struct upstream *upstream);
