#include "core/config/names.h"

bool names_reserve(struct names *names, struct arena *memory, size_t count, size_t item_size) {
    size_t slot_count = 1;
    while (slot_count < 2 * count)
        slot_count *= 2;
    *names = (struct names){.items = arena_array(memory, count, item_size),
                            .item_size = item_size,
                            .slots = arena_array(memory, slot_count, sizeof *names->slots),
                            .mask = slot_count - 1};
    return names->items && names->slots;
}

const char *names_at(const struct names *names, size_t index) {
    struct named head;
    memcpy(&head, names->items + index * names->item_size, sizeof head);
    return head.name;
}

/* The slot that holds `name`, or the free one where it belongs. */
static uint32_t *slot_for(const struct names *names, struct span name) {
    size_t at = span_hash(name) & names->mask;
    while (names->slots[at] && !span_is(name, names_at(names, names->slots[at] - 1)))
        at = (at + 1) & names->mask;
    return &names->slots[at];
}

void *names_add(struct names *names, const char *name) {
    struct named head = {name, names->count++};
    *slot_for(names, span_of(name)) = (uint32_t)names->count;
    return memcpy(names->items + head.index * names->item_size, &head, sizeof head);
}

const void *names_find(const struct names *names, struct span name) {
    uint32_t slot = names->count ? *slot_for(names, name) : 0;
    return slot ? names->items + (slot - 1) * names->item_size : NULL;
}
