#include "core/context/items.h"

#include <math.h>
#include <stdlib.h>

#include "core/api/prompt_size.h"
#include "core/context/html.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

/* False for a page that cannot be read for certain. */
static bool add_clean_text(struct buf *piece, const struct jnode *source) {
    const struct jnode *string = jnode_get(source, "text");
    struct buf raw = buf_with_limit(string->len);
    struct buf clean = buf_with_limit(HTML_GROWTH_MAX * (size_t)string->len + 64);
    bool is_html = jnode_is(jnode_get(source, "format"), "html");
    jnode_add_text(&raw, string);
    bool is_readable = !is_html || html_add_text(&clean, buf_span(&raw));
    jwrite_inner(piece, span_trim(buf_span(is_html ? &clean : &raw)));
    piece->failed |= raw.failed || clean.failed;
    buf_free(&raw);
    buf_free(&clean);
    return is_readable;
}

static void read_item(struct item *item, const struct jnode *source) {
    const struct jnode *id = jnode_get(source, "id");
    double priority = jnode_number(jnode_get(source, "priority"));
    item->priority = isnan(priority) ? 0 : priority;
    item->required = jnode_has_type(jnode_get(source, "required"), J_TRUE);
    item->id = buf_with_limit(IDENTIFIER_MAX);
    if (jnode_has_type(id, J_STRING))
        jnode_add_text(&item->id, id);
    else if (jnode_is_set(id))
        buf_add(&item->id, jnode_raw(id));
    else
        buf_add_int(&item->id, (int64_t)item->position + 1);
    item->piece = buf_with_limit((HTML_GROWTH_MAX + 6) * (size_t)source->len + 64);
    buf_add_text(&item->piece, "\"[");
    jwrite_inner(&item->piece, buf_span(&item->id));
    buf_add_text(&item->piece, "] ");
    item->text_at = item->piece.len;
    item->is_unreadable = !add_clean_text(&item->piece, source);
    item->eligible = item->piece.len > item->text_at;
    buf_add_text(&item->piece, "\\n\\n\"");
}

static struct span text_of(const struct item *item) {
    return span_after(buf_span(&item->piece), item->text_at);
}

static int by_rank(const void *left, const void *right) {
    const struct item *a = *(struct item *const *)left, *b = *(struct item *const *)right;
    if (a->required != b->required)
        return a->required ? -1 : 1;
    if (a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    return COMPARE(a->position, b->position);
}

static int by_text_then_rank(const void *left, const void *right) {
    struct span a = text_of(*(struct item *const *)left), b = text_of(*(struct item *const *)right);
    int order = a.len == b.len ? memcmp(a.at, b.at, a.len) : COMPARE(a.len, b.len);
    return order ? order : by_rank(left, right);
}

/* Of items with the same text, the one of the highest rank stays. */
static void rank(struct items *items) {
    struct item **ranked = items->ranked;
    qsort(ranked, items->count, sizeof(struct item *), by_text_then_rank);
    for (size_t i = 1; i < items->count; i++)
        ranked[i]->eligible &= !span_equal(text_of(ranked[i]), text_of(ranked[i - 1]));
    qsort(ranked, items->count, sizeof(struct item *), by_rank);
}

bool items_read(struct items *items, const struct jnode *list, const struct counter *counter) {
    size_t count = jnode_length(list);
    *items = (struct items){0};
    if (count == 0)
        return true;
    items->all = calloc(count, sizeof *items->all);
    items->ranked = calloc(count, sizeof(struct item *));
    struct jdoc doc = {.max_depth = 1};
    bool good = items->all && items->ranked;
    for (const struct jnode *source = jnode_first(list); good && source;
         source = jnode_next(source)) {
        struct item *item = items->ranked[items->count] = &items->all[items->count];
        item->position = items->count++;
        read_item(item, source);
        const struct jnode *piece = jdoc_scan(&doc, buf_span(&item->piece));
        item->size = size_of_text(counter, piece);
        good = piece && !item->piece.failed && !item->id.failed;
    }
    jdoc_free(&doc);
    if (good)
        rank(items);
    return good;
}

int64_t items_choose(struct items *items, int64_t room, int64_t most) {
    int64_t size = 0, count = 0;
    for (size_t i = 0; i < items->count; i++) {
        struct item *item = items->ranked[i];
        bool fits = size + item->size <= room && (most == NONE || count < most);
        item->chosen = item->eligible && (item->required || fits);
        size += item->chosen ? item->size : 0;
        count += item->chosen;
    }
    return size;
}

void items_write(const struct items *items, struct buf *out) {
    for (size_t i = 0; i < items->count; i++) {
        const struct item *item = &items->all[i];
        if (item->chosen)
            buf_add(out, (struct span){item->piece.data + 1, item->piece.len - 2});
    }
}

void items_list_dropped(const struct items *items, size_t limit, struct buf *out) {
    size_t unlisted = 0;
    for (size_t i = 0; i < items->count; i++) {
        size_t before = out->len;
        if (items->all[i].chosen)
            continue;
        if (!unlisted) {
            buf_add_text(out, before ? "," : "");
            text_add_percent_encoded(out, buf_span(&items->all[i].id), " ,%+\"");
        }
        if (unlisted || out->len + sizeof ",+4096" > limit) {
            out->len = before;
            unlisted++;
        }
    }
    if (unlisted)
        buf_printf(out, "%s+%zu", out->len ? "," : "", unlisted);
}

void items_free(struct items *items) {
    for (size_t i = 0; i < items->count; i++) {
        buf_free(&items->all[i].id);
        buf_free(&items->all[i].piece);
    }
    free(items->all);
    free(items->ranked);
}
