#include "services/runs/run_tenants.h"

#include <stdlib.h>

void run_tenants_init(struct run_tenants *all, uint64_t scatter) {
    all->scatter = scatter;
    list_init(&all->in_turn);
    for (size_t i = 0; i < RUN_TENANT_RANKS; i++)
        list_init(&all->ranks[i]);
}

static struct span name_of(const struct run_tenant *tenant) {
    return (struct span){tenant->name, tenant->name_len};
}

static struct run_tenant **slot_of(struct run_tenants *all, struct span name) {
    struct run_tenant **slot =
        &all->slots[span_hash(name) * all->scatter >> (64 - RUN_TENANT_SLOT_BITS)];
    while (*slot && !span_equal(name_of(*slot), name))
        slot = &(*slot)->next;
    return slot;
}

struct run_tenant *run_tenants_hold(struct run_tenants *all, struct span name) {
    struct run_tenant **slot = slot_of(all, name), *tenant = *slot;
    if (!tenant) {
        if (!(tenant = *slot = calloc(1, sizeof *tenant + name.len)))
            return NULL;
        memcpy(tenant->name, name.at, tenant->name_len = name.len);
        list_init(&tenant->closed);
        list_init(&tenant->open);
        list_append(&all->in_turn, &tenant->in_turn);
    }
    tenant->holders++;
    return tenant;
}

struct run_tenant *run_tenants_hold_next(struct run_tenants *all) {
    struct link *link = list_shift(&all->in_turn);
    if (!link)
        return NULL;
    list_append(&all->in_turn, link);
    struct run_tenant *tenant = CONTAINER_OF(link, struct run_tenant, in_turn);
    tenant->holders++;
    return tenant;
}

void run_tenants_release(struct run_tenants *all, struct run_tenant *tenant, int64_t now) {
    if (--tenant->holders || tenant->paced_until > now)
        return;
    INVARIANT(tenant->bytes == 0);
    *slot_of(all, name_of(tenant)) = tenant->next;
    link_remove(&tenant->in_turn);
    free(tenant);
}

void run_tenants_resize(struct run_tenants *all, struct run_tenant *tenant, size_t bytes) {
    link_remove(&tenant->ranked);
    if ((tenant->bytes = bytes))
        list_append(&all->ranks[RUN_TENANT_RANKS - 1 - __builtin_clzll(bytes)], &tenant->ranked);
}

struct run_tenant *run_tenants_large(const struct run_tenants *all) {
    for (size_t i = RUN_TENANT_RANKS; i-- > 0;)
        if (!list_is_empty(&all->ranks[i]))
            return CONTAINER_OF(all->ranks[i].next, struct run_tenant, ranked);
    return NULL;
}
