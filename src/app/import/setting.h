/* setting.h: another program's configuration, with a note on each setting of what became of it.
 * So whatever no code took can be listed. One thread. All of it lives in the caller's arena.
 * Every function accepts NULL for a setting. */
#pragma once
#include "core/config/tree.h"
#include "lib/base/buf.h"

struct setting {
    enum node_kind kind;
    const char *key, *text; /* inside a map; of a scalar, without space at its ends */
    const char *file;
    int line;
    struct setting *parent, *children;
    size_t count;
    bool is_open;     /* its children are judged one by one */
    bool is_taken;    /* with all that is in it, unless it is open */
    bool is_replaced; /* by a later one with its key */
    const char *remark;
};

/* A copy with every alias written out. A failure shows in `memory->failed`. */
void setting_copy(struct setting *to, const struct node *node, const char *file,
                  struct arena *memory);
/* Opens `map`, and gives its setting of that name, unless that is blank. */
struct setting *setting_get(struct setting *map, const char *key);
/* Opens a list or map, and gives its children in turn. A scalar stands for a list of itself. */
struct setting *setting_next(struct setting *all, struct setting *previous);
#define SETTING_EACH(one, all)                                                                     \
    for (struct setting *one##_all = (all), *(one) = setting_next(one##_all, NULL); (one);         \
         (one) = setting_next(one##_all, one))

/* The text of a scalar, which then counts as carried over; else NULL. */
const char *setting_take(struct setting *setting);
/* The first that is not NULL. One that it overrides counts as carried over. */
struct setting *setting_either(struct setting *first, struct setting *second);
/* Says what was lost or changed. The first remark stays. It must hold none of the file's values. */
void setting_remark(struct setting *setting, const char *remark);
/* The same, for all that is in it. */
void setting_refuse(struct setting *setting, const char *remark);

/* Whether a name looks more like a key that was pasted in the wrong place. */
bool setting_looks_secret(struct span name);

/* Adds a line for each remark, and for each setting that was not taken. It shows no value.
 * `reason` says why a key is not carried over. */
void setting_list(struct buf *out, const struct setting *root,
                  const char *(*reason)(const struct setting *setting));
