#include "services/cache/cache_entry.h"

#include <stdatomic.h>
#include <stdlib.h>

static struct span copy_to(char **at, struct span bytes) {
    if (!bytes.at)
        return bytes;
    struct span copy = {memcpy(*at, bytes.at, bytes.len), bytes.len};
    *at += bytes.len;
    return copy;
}

size_t recording_size(const struct recording *r) {
    return sizeof *r + r->dimensions * sizeof(float) + r->model.len + r->served_model.len +
           r->content_type.len + r->context_dropped.len + r->body.len;
}

struct recording *recording_new(const struct recording *parts) {
    struct recording *r = malloc(recording_size(parts));
    if (!r)
        return NULL;
    memcpy(r, parts, sizeof *r);
    atomic_init(&r->references, 1);
    char *at = (char *)(r + 1);
    struct span vector = {(const char *)parts->vector, parts->dimensions * sizeof(float)};
    r->vector = (const void *)copy_to(&at, vector).at;
    r->model = copy_to(&at, parts->model);
    r->served_model = copy_to(&at, parts->served_model);
    r->content_type = copy_to(&at, parts->content_type);
    r->context_dropped = copy_to(&at, parts->context_dropped);
    r->body = copy_to(&at, parts->body);
    return r;
}

struct recording *recording_hold(struct recording *recording) {
    atomic_fetch_add_explicit(&recording->references, 1, memory_order_relaxed);
    return recording;
}

void recording_release(struct recording *recording) {
    if (recording && --recording->references == 0)
        free(recording);
}
