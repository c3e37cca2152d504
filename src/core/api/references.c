#include "core/api/references.h"

#include "core/api/codec.h"

static bool add_to_list(struct buf *list, const struct jnode *value, bool is_id) {
    if (!list || value->type != J_STRING)
        return false;
    struct reference reference = {.is_id = is_id};
    struct buf text = buf_with_limit(3 * (size_t)value->len);
    if (value->escaped) /* an SDK may respell a '/' */
        jnode_add_text(&text, value);
    bool is_hashed =
        !text.failed &&
        digest_bytes(value->escaped ? buf_span(&text) : jnode_inner(value), &reference.digest);
    buf_free(&text);
    if (is_hashed)
        buf_add(list, (struct span){(const char *)&reference, sizeof reference});
    return is_hashed && !list->failed;
}

void references_add(struct references *references, const struct jnode *id) {
    if (!is_reference(id))
        return;
    references->any = true;
    references->has_id |= !add_to_list(references->list, id, true);
}

void references_add_signature(struct references *references, const struct jnode *value) {
    if (!is_reference(value))
        return;
    references->any = true;
    add_to_list(references->list, value, false);
}

void references_add_item_id(struct references *references, const struct jnode *id) {
    if (!is_reference(id))
        return;
    references->any = references->has_item_id = true;
    references->has_id |= references->list && !add_to_list(references->list, id, true);
}

bool references_of_request(enum api api, const struct jnode *body, struct buf *list) {
    struct members members;
    struct request_facts facts = {.choices = 1, .pins.list = list};
    members_pick(api, body, &members);
    return codecs[api]->inspect(&members, &facts, &(struct error){0}) && !facts.pins.has_id;
}
