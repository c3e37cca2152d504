#include "app/import/setting.h"

#include <ctype.h>

#include "lib/base/text.h"

void setting_copy(struct setting *to, const struct node *node, const char *file,
                  struct arena *memory) {
    *to = (struct setting){node->kind, node->key, .file = file, .line = node->line,
                           .is_replaced = node->is_replaced};
    if (node->kind == NODE_SCALAR) {
        struct span text = span_trim(span_of(node->text));
        to->text = text.len == strlen(node->text) ? node->text : arena_copy(memory, text).at;
        to->kind = text.len && to->text ? NODE_SCALAR : NODE_EMPTY;
    }
    if (node->count && (to->children = arena_array(memory, node->count, sizeof *to)))
        to->count = node->count;
    for (size_t i = 0; to->children && i < node->count; i++) {
        setting_copy(&to->children[i], &node->children[i], file, memory);
        to->children[i].parent = to;
        if (node->kind == NODE_LIST) /* an alias has its anchor's */
            to->children[i].key = NULL;
    }
}

static bool is_blank(const struct setting *setting) {
    return setting->kind != NODE_SCALAR && !setting->count;
}

struct setting *setting_next(struct setting *all, struct setting *previous) {
    if (!all || all->kind == NODE_SCALAR)
        return previous ? NULL : all;
    all->is_open = true;
    for (size_t i = previous ? (size_t)(previous - all->children) + 1 : 0; i < all->count; i++)
        if (!is_blank(&all->children[i]) && !all->children[i].is_replaced)
            return &all->children[i];
    return NULL;
}

struct setting *setting_get(struct setting *map, const char *key) {
    SETTING_EACH(one, map && map->kind == NODE_MAP ? map : NULL)
        if (strcmp(one->key, key) == 0)
            return one;
    return NULL;
}

const char *setting_take(struct setting *setting) {
    if (!setting || setting->kind != NODE_SCALAR)
        return NULL;
    setting->is_taken = true;
    return setting->text;
}

struct setting *setting_either(struct setting *first, struct setting *second) {
    if (first)
        setting_take(second);
    return first ? first : second;
}

void setting_remark(struct setting *setting, const char *remark) {
    if (setting && !setting->remark)
        setting->remark = remark;
}

void setting_refuse(struct setting *setting, const char *remark) {
    if (!setting)
        return;
    setting->remark = remark;
    setting->is_open = false;
}

bool setting_looks_secret(struct span name) {
    enum { LONGEST_WORD = 19, MOST_DIGITS = 13 };
    size_t run = 0, digits = 0;
    for (size_t i = 0; i < name.len && run <= LONGEST_WORD; i++) {
        run = isalnum((unsigned char)name.at[i]) ? run + 1 : 0;
        digits += isdigit((unsigned char)name.at[i]) != 0;
    }
    return run > LONGEST_WORD || digits > MOST_DIGITS || span_starts(name, "sk-") ||
           span_starts(name, "AIza");
}

/* A slip can make a secret of a key, as in {api_key:sk-1}. Items count from 1. */
static void add_path(struct buf *out, const struct setting *setting) {
    const struct setting *parent = setting->parent;
    if (parent->parent) {
        add_path(out, parent);
        buf_add_char(out, '.');
    }
    if (setting->key && setting_looks_secret(tree_shown_key(setting->key)))
        buf_add_text(out, "(hidden)");
    else if (setting->key)
        text_add_printable(out, tree_shown_key(setting->key));
    else
        buf_add_int(out, setting - parent->children + 1);
}

static void add_line(struct buf *out, const struct setting *setting, const char *why) {
    text_add_printable(out, span_of(setting->file));
    buf_printf(out, ":%d: ", setting->line);
    add_path(out, setting);
    buf_printf(out, ": %s\n", why);
}

void setting_list(struct buf *out, const struct setting *root,
                  const char *(*reason)(const struct setting *setting)) {
    for (size_t i = 0; i < root->count; i++) {
        const struct setting *one = &root->children[i];
        if (one->is_replaced)
            add_line(out, one, "a later one of that name replaces it");
        else if (one->remark)
            add_line(out, one, one->remark);
        else if (is_blank(one) && one->key && strpbrk(one->key, ":="))
            add_line(out, one, "it has no value; YAML needs a colon and a space");
        else if (!one->is_taken && !one->is_open && !is_blank(one))
            add_line(out, one, reason(one));
        if (one->is_open)
            setting_list(out, one, reason);
    }
}
