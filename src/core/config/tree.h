/* tree.h: a YAML document as a small tree with line numbers. One thread at a time.
 * All of it lives in the caller's arena. Aliases share their anchor's children, so never change a
 * node. Merges (<<) are already done, keys are unique, and ${VAR}s are still as written. */
#pragma once
#include "lib/base/arena.h"
#include "lib/base/error.h"

enum node_kind {
    NODE_EMPTY, /* nothing was written */
    NODE_NULL,  /* null or ~ */
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAP,
};

struct node {
    enum node_kind kind;
    int line;         /* of its key, inside a map; 0 if it is not from the file */
    const char *flag; /* the command-line flag that it stands for, or NULL */
    const char *key;  /* inside a map */
    const char *text; /* of a scalar */
    bool plain;       /* a scalar with no quotes or tag */
    bool is_replaced; /* by a later one with its key; only from tree_parse_loosely */
    const struct node *children;
    size_t count;
    size_t weight; /* its nodes and text, with every alias written out */
};

MUST_USE bool tree_parse(struct span bytes, const char *file, struct arena *memory,
                         struct node *root, struct error *error);
/* The same for another program's file, in which a key may repeat and the last one counts. */
MUST_USE bool tree_parse_loosely(struct span bytes, const char *file, struct arena *memory,
                                 struct node *root, struct error *error);
/* The value of `key`, or NULL. `map` may be NULL, or no map. */
const struct node *tree_get(const struct node *map, const char *key);
/* A copy of `map` in which `child` replaces the one with its key, or comes last. Something other
 * than a map or a blank is returned as it is. A failure shows in `memory->failed`. */
struct node tree_with(struct arena *memory, const struct node *map, struct node child);

static inline bool node_is_blank(const struct node *node) {
    return !node || node->kind == NODE_EMPTY || node->kind == NODE_NULL;
}

/* As much of a mistaken key as an error may show: a slip such as "api_key:sk-1" makes the secret
 * a part of the key. */
struct span tree_shown_key(const char *key);
