/* affinity.h: session affinity: who issued the ids and signatures in a request, and to whom.
 * Loop thread only. Lives in the call, if the request has any and the
 * answer matters. It looks in this process's memory, then in Valkey, then in the database. */
#pragma once
#include "call/call.h"

/* Notes what the attempt has issued so far. It goes before the client can see any of that. */
void affinity_note(struct attempt *attempt);

/* These are for a call that has passed the stage. */
struct affinity_match {
    /* 0 unless it is at the issuer. An equal URL counts most, then the upstream's name. */
    int rank;
    size_t replica;
    bool is_author; /* the very model that wrote it */
};
struct affinity_match affinity_match(const struct call *call, const struct model *model);
bool affinity_has_signature(const struct call *call);
/* Whether the conversation is known to have changed server. */
bool affinity_has_moved(const struct call *call);

/* Whether the call may go there only with ids of its own tenant. */
bool affinity_needs_ownership(const struct call *call, const struct upstream *upstream);
enum ownership {
    OWNERSHIP_NONE,
    OWNERSHIP_UNCHECKED,
    OWNERSHIP_ELSEWHERE, /* all are the tenant's, but some are another server's */
    OWNERSHIP_PROVEN,
};
/* Whether that upstream issued every id in the request to the call's tenant. */
enum ownership affinity_ownership(const struct call *call, const struct upstream *upstream);

/* For the passthrough, which owns the result. `path` is such as "/responses/ID/cancel". NULL if it
 * names nothing that an answer issues, or without memory. */
struct affinity *affinity_of_path(struct worker *worker, struct task *wake, struct span path);
/* False while it waits: ask again when woken. */
bool affinity_advance(struct affinity *affinity);
/* The issuer, or else the first. These two accept NULL. */
size_t affinity_replica(const struct affinity *affinity, const struct upstream *upstream);
void affinity_free(struct affinity *affinity);
