#include "services/quota/ledger_batch.h"

#include "core/trace/wire.h"

#define BYTES_MAX (32 * MIB)
/* A search that gives up costs a second item, which the table sums all the same. */
enum { CHAINS = 1024, SEARCH_STEPS = 16 };

/* The bytes start with the offset of each chain's latest item. The items follow. */
#define CHAINS_SIZE (CHAINS * sizeof(uint32_t))

struct item {
    uint32_t earlier, size;
    int64_t day, figures[LEDGER_FIGURES], taken_nanos;
    uint16_t lengths[LEDGER_LABELS];
    uint8_t unbounded, owed_to;
    char names[];
};

bool ledger_entry_fold(struct ledger_entry *entry, unsigned labels) {
    bool any = false;
    for (int label = 0; label < LEDGER_LABELS; label++) {
        if (!(entry->unbounded & labels & LABEL_BIT(label)) || !entry->labels[label].len)
            continue;
        entry->labels[label] = SPAN(LEDGER_OTHER);
        any = true;
    }
    entry->unbounded &= ~labels;
    return any;
}

void ledger_entry_mark_estimated(struct ledger_entry *entry) {
    int64_t *figures = entry->figures;
    figures[ESTIMATED_ATTEMPTS] = 1;
    figures[ESTIMATED_INPUT] = figures[USED_INPUT];
    figures[ESTIMATED_OUTPUT] = figures[USED_OUTPUT];
    figures[ESTIMATED_NANOS] = figures[USED_NANOS];
}

static struct item *item_at(const struct ledger_batch *batch, size_t offset) {
    return (struct item *)(void *)(batch->bytes.data + offset);
}

static uint32_t *chain_of(const struct ledger_batch *batch, const struct ledger_entry *entry) {
    uint64_t hash = 0;
    for (int label = 0; label < LEDGER_LABELS; label++)
        hash = hash * 31 + span_hash(entry->labels[label]);
    return (uint32_t *)(void *)batch->bytes.data + (hash ^ hash >> 32) % CHAINS;
}

static bool is_for(const struct item *item, const struct ledger_entry *entry) {
    const char *name = item->names;
    for (int label = 0; label < LEDGER_LABELS; name += item->lengths[label++]) {
        struct span wanted = entry->labels[label];
        if (wanted.len != item->lengths[label] ||
            (wanted.len && memcmp(wanted.at, name, wanted.len) != 0))
            return false;
    }
    return item->day == entry->day && item->unbounded == entry->unbounded &&
           item->owed_to == entry->owed_to;
}

static struct item *find(const struct ledger_batch *batch, const struct ledger_entry *entry) {
    uint32_t offset = *chain_of(batch, entry);
    for (int i = 0; offset && i < SEARCH_STEPS; i++, offset = item_at(batch, offset)->earlier)
        if (is_for(item_at(batch, offset), entry))
            return item_at(batch, offset);
    return NULL;
}

static bool add_zeros(struct buf *bytes, size_t size) {
    bytes->limit = BYTES_MAX;
    bytes->failed = false;
    char *room = buf_reserve(bytes, size);
    if (!room)
        return false;
    memset(room, 0, size);
    bytes->len += size;
    return true;
}

static struct item *append(struct ledger_batch *batch, const struct ledger_entry *entry) {
    size_t offset = batch->bytes.len, size = sizeof(struct item);
    for (int label = 0; label < LEDGER_LABELS; label++)
        size += entry->labels[label].len;
    size += -size % _Alignof(struct item);
    if (!add_zeros(&batch->bytes, size))
        return NULL;
    struct item *item = item_at(batch, offset);
    uint32_t *chain = chain_of(batch, entry);
    *item =
        (struct item){*chain, (uint32_t)size, entry->day, .unbounded = (uint8_t)entry->unbounded,
                      .owed_to = (uint8_t)entry->owed_to};
    *chain = (uint32_t)offset;
    char *name = item->names;
    for (int label = 0; label < LEDGER_LABELS; name += item->lengths[label++]) {
        item->lengths[label] = (uint16_t)entry->labels[label].len;
        if (item->lengths[label])
            memcpy(name, entry->labels[label].at, item->lengths[label]);
    }
    return item;
}

bool ledger_batch_add(struct ledger_batch *batch, const struct ledger_entry *entry) {
    if (!batch->bytes.len && !add_zeros(&batch->bytes, CHAINS_SIZE))
        return false;
    struct item *item = find(batch, entry);
    if (!item && entry->unbounded && batch->bytes.len > BYTES_MAX / 2) {
        struct ledger_entry folded = *entry;
        ledger_entry_fold(&folded, entry->unbounded);
        return ledger_batch_add(batch, &folded);
    }
    if (!item && !(item = append(batch, entry)))
        return false;
    for (int figure = 0; figure < LEDGER_FIGURES; figure++)
        item->figures[figure] = MIN(item->figures[figure] + entry->figures[figure], INT64_MAX / 4);
    return true;
}

bool ledger_batch_add_response(struct ledger_batch *batch, int64_t key, struct span record) {
    batch->responses.limit = BYTES_MAX;
    batch->responses.failed = false;
    wire_add_bytes(&batch->responses, (uint64_t)key, record);
    return !batch->responses.failed;
}

bool ledger_batch_next(struct ledger_batch *batch, size_t *at, bool take_new,
                       struct ledger_entry *entry) {
    *at = MAX(*at, CHAINS_SIZE);
    if (*at >= batch->bytes.len)
        return false;
    struct item *item = item_at(batch, *at);
    *at += item->size;
    *entry =
        (struct ledger_entry){item->day, .unbounded = item->unbounded, .owed_to = item->owed_to};
    const char *name = item->names;
    for (int label = 0; label < LEDGER_LABELS; name += item->lengths[label++])
        entry->labels[label] = (struct span){name, item->lengths[label]};
    memcpy(entry->figures, item->figures, sizeof entry->figures);
    if (take_new) {
        entry->figures[USED_NANOS] -= item->taken_nanos;
        item->taken_nanos = item->figures[USED_NANOS];
    }
    return true;
}
