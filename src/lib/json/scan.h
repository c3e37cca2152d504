/* scan.h: checks JSON in place and notes where each value stands, copying and respelling nothing.
 * One thread at a time. A document owns its nodes, and reuses them for the next scan. Nodes borrow
 * the text. Strings are not checked for UTF-8: see `has_wide_text`.
 * (The prefix is not json_, which is Jansson's.) */
#pragma once
#include "lib/base/span.h"

enum jtype { J_NULL, J_FALSE, J_TRUE, J_NUMBER, J_STRING, J_ARRAY, J_OBJECT };

/* Nodes stand in the text's order. An object's members are a key node, then the value's nodes. */
struct jnode {
    const char *at; /* the value as written, with its quotes or brackets */
    uint32_t len;
    uint32_t size : 24; /* nodes, counting itself and all inside it */
    uint32_t type : 3;
    uint32_t escaped : 1, wide : 1; /* a string has a backslash; has text beyond ASCII */
    uint32_t coded : 1;             /* has a \u escape */
    uint32_t last : 1;              /* no value follows it in its array or object */
};

enum jfault { JFAULT_SYNTAX, JFAULT_TOO_DEEP, JFAULT_TOO_LARGE };

struct jdoc {
    size_t max_depth;
    /* Numbers directly inside arrays get no node. Vectors and token ids would fill the table. */
    bool skip_array_numbers;
    struct jnode *nodes;
    size_t capacity;
    bool has_wide_text;
    enum jfault fault;   /* after a failed scan */
    const char *problem; /* the same in words: constant text */
    size_t problem_offset;
};

enum { JDOC_NODES_MAX = 1 << 22 };

/* Returns the root, or NULL. */
const struct jnode *jdoc_scan(struct jdoc *doc, struct span text);
/* Gives memory back after a large document. That ends the life of its nodes. */
void jdoc_trim(struct jdoc *doc);
void jdoc_free(struct jdoc *doc);
