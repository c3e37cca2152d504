/* run_tenants.h: what each tenant has in the table of runs, so that none pays for another's flood.
 * Private to runs.c, under the table's lock. Owns its tenants, but not their runs. */
#pragma once
#include "lib/base/list.h"
#include "lib/base/span.h"

struct run_tenant {
    struct link closed, open; /* its runs that nobody holds, least recently used first */
    size_t bytes;             /* of those */
    int64_t paced_until;

    struct run_tenant *next; /* in its slot */
    struct link ranked, in_turn;
    size_t holders;
    size_t name_len;
    char name[];
};

enum { RUN_TENANT_SLOT_BITS = 16, RUN_TENANT_RANKS = 64 };

struct run_tenants {
    uint64_t scatter;
    struct link in_turn;
    struct link ranks[RUN_TENANT_RANKS]; /* by the highest bit of their bytes */
    struct run_tenant *slots[1 << RUN_TENANT_SLOT_BITS];
};

/* For zeroed memory. `scatter` is odd, and unknown to callers. */
void run_tenants_init(struct run_tenants *all, uint64_t scatter);
/* Finds or adds one. NULL without memory. */
struct run_tenant *run_tenants_hold(struct run_tenants *all, struct span name);
/* Each one in turn. NULL if there is none. */
struct run_tenant *run_tenants_hold_next(struct run_tenants *all);
/* It goes with its last holder, unless it is still paced at `now`. */
void run_tenants_release(struct run_tenants *all, struct run_tenant *tenant, int64_t now);
void run_tenants_resize(struct run_tenants *all, struct run_tenant *tenant, size_t bytes);
/* One with over half the bytes of the largest. NULL if none has any. */
struct run_tenant *run_tenants_large(const struct run_tenants *all);
