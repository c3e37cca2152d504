#include "core/api/answer/assemble.h"

#include <stdlib.h>

#include "core/api/codec.h"

struct assembly *assembly_new(enum api api, size_t limit) {
    INVARIANT(codecs[api]->generates);
    struct assembly *a = malloc(sizeof *a);
    if (!a)
        return NULL;
    *a = (struct assembly){.api = api, .pool.room = limit};
    a->reply = draft_new(&a->pool);
    a->aside = draft_new(&a->pool);
    return a;
}

void assembly_free(struct assembly *a) {
    if (a)
        draft_pool_free(&a->pool);
    free(a);
}

bool assembly_is_full(const struct assembly *a) {
    return a->pool.failed;
}

void assembly_add(struct assembly *a, const struct jnode *event) {
    if (!a->pool.failed)
        codecs[a->api]->assemble_event(a, event);
}

bool assembly_write(struct assembly *a, struct jdoc *scratch, struct buf *out) {
    if (!a->has_begun || a->has_lost_delta || a->pool.failed ||
        !codecs[a->api]->assemble_end(a, scratch, out->limit) || a->pool.failed)
        return false;
    draft_write(a->reply, out);
    return !out->failed;
}
