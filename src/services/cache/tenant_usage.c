#include "services/cache/tenant_usage.h"

#include <stdlib.h>

#include "lib/base/memory.h"

/* Its name follows it in memory, as a bucket's does. */
struct cache_tenant {
    struct map_node node;
    struct heap_node rank; /* the key is minus the bytes of its entries */
    struct link buckets;
};

#define BUCKET_OF(member) CONTAINER_OF(member, struct cache_bucket, link)

static struct cache_tenant *tenant_for(struct tenant_usage *usage, struct span name) {
    struct cache_tenant *tenant = MAP_FIND(&usage->tenants, name, struct cache_tenant, node);
    if (tenant || !(tenant = memory_noted(calloc(1, sizeof *tenant + name.len))))
        return tenant;
    list_init(&tenant->buckets);
    map_add(&usage->tenants, &tenant->node,
            (struct span){memcpy(tenant + 1, name.at, name.len), name.len});
    heap_insert(&usage->largest, &tenant->rank);
    usage->bytes += sizeof *tenant + name.len;
    return tenant;
}

/* One without buckets goes. */
static void resize(struct tenant_usage *usage, struct cache_tenant *tenant, int64_t change) {
    heap_remove(&usage->largest, &tenant->rank);
    tenant->rank.key -= change;
    if (!list_is_empty(&tenant->buckets)) {
        heap_insert(&usage->largest, &tenant->rank);
        return;
    }
    map_remove(&usage->tenants, &tenant->node);
    usage->bytes -= sizeof *tenant + tenant->node.key.len;
    free(tenant);
}

static struct cache_bucket *bucket_for(struct tenant_usage *usage, struct cache_tenant *tenant,
                                       struct span name) {
    LIST_EACH(link, &tenant->buckets)
        if (span_equal(BUCKET_OF(link)->workflow, name))
            return BUCKET_OF(link);
    struct cache_bucket *bucket = memory_noted(malloc(sizeof *bucket + name.len));
    if (!bucket)
        return NULL;
    *bucket = (struct cache_bucket){.tenant = tenant,
                                    .workflow = {memcpy(bucket + 1, name.at, name.len), name.len}};
    list_init(&bucket->entries);
    list_append(&tenant->buckets, &bucket->link);
    usage->bytes += sizeof *bucket + name.len;
    return bucket;
}

struct cache_bucket *tenant_usage_add(struct tenant_usage *usage, struct span tenant,
                                      struct span workflow, struct link *entry, size_t bytes) {
    struct cache_tenant *owner = tenant_for(usage, tenant);
    struct cache_bucket *bucket = owner ? bucket_for(usage, owner, workflow) : NULL;
    if (bucket) {
        list_append(&bucket->entries, entry);
        bucket->count++;
        bucket->bytes += bytes;
        usage->bytes += bytes;
    }
    if (owner)
        resize(usage, owner, bucket ? (int64_t)bytes : 0);
    return bucket;
}

void tenant_usage_remove(struct tenant_usage *usage, struct cache_bucket *bucket,
                         struct link *entry, size_t bytes) {
    struct cache_tenant *tenant = bucket->tenant;
    link_remove(entry);
    bucket->bytes -= bytes;
    usage->bytes -= bytes;
    if (--bucket->count == 0) {
        link_remove(&bucket->link);
        usage->bytes -= sizeof *bucket + bucket->workflow.len;
        free(bucket);
    }
    if (tenant)
        resize(usage, tenant, -(int64_t)bytes);
}

struct link *tenant_usage_victim(const struct tenant_usage *usage) {
    if (!list_is_empty(&usage->abandoned))
        return BUCKET_OF(usage->abandoned.next)->entries.next;
    struct link *buckets = &CONTAINER_OF(usage->largest, struct cache_tenant, rank)->buckets;
    struct cache_bucket *largest = BUCKET_OF(buckets->next);
    LIST_EACH(link, buckets)
        largest = BUCKET_OF(link)->bytes > largest->bytes ? BUCKET_OF(link) : largest;
    return largest->entries.next;
}

static size_t abandon(struct tenant_usage *usage, struct map_node *node, struct span workflow) {
    struct cache_tenant *tenant = CONTAINER_OF(node, struct cache_tenant, node);
    size_t count = 0, bytes = 0;
    LIST_EACH(link, &tenant->buckets) {
        struct cache_bucket *bucket = BUCKET_OF(link);
        if (workflow.at && !span_equal(bucket->workflow, workflow))
            continue;
        count += bucket->count;
        bytes += bucket->bytes;
        bucket->tenant = NULL;
        link_remove(link);
        list_append(&usage->abandoned, link);
    }
    resize(usage, tenant, -(int64_t)bytes);
    return count;
}

size_t tenant_usage_abandon(struct tenant_usage *usage, struct span tenant, struct span workflow) {
    if (tenant.at) {
        struct map_node *node = map_find(&usage->tenants, tenant);
        return node ? abandon(usage, node, workflow) : 0;
    }
    size_t count = 0;
    MAP_EACH(node, &usage->tenants)
        count += abandon(usage, node, workflow);
    return count;
}
