/* heap.h: an intrusive pairing heap, least key first. One thread at a time.
 * It owns nothing and never allocates. A heap is a pointer to its least node, or NULL. */
#pragma once
#include "lib/base/base.h"

struct heap_node {
    int64_t key; /* change it only while the node is in no heap */
    struct heap_node *child, *next, *previous;
};

void heap_insert(struct heap_node **heap, struct heap_node *node);
void heap_remove(struct heap_node **heap, struct heap_node *node);
