#include "lib/base/heap.h"

static struct heap_node *meld(struct heap_node *a, struct heap_node *b) {
    if (!a || !b)
        return a ? a : b;
    struct heap_node *parent = b->key < a->key ? b : a, *child = parent == a ? b : a;
    child->previous = parent;
    child->next = parent->child;
    if (child->next)
        child->next->previous = child;
    parent->child = child;
    return parent;
}

static struct heap_node *detach_first(struct heap_node **siblings) {
    struct heap_node *first = *siblings;
    if (first) {
        *siblings = first->next;
        first->next = first->previous = NULL;
    }
    return first;
}

static struct heap_node *meld_siblings(struct heap_node *siblings) {
    struct heap_node *pairs = NULL, *root = NULL;
    while (siblings) {
        struct heap_node *first = detach_first(&siblings);
        struct heap_node *pair = meld(first, detach_first(&siblings));
        pair->next = pairs;
        pairs = pair;
    }
    while (pairs)
        root = meld(detach_first(&pairs), root);
    return root;
}

void heap_insert(struct heap_node **heap, struct heap_node *node) {
    *heap = meld(*heap, node);
}

void heap_remove(struct heap_node **heap, struct heap_node *node) {
    if (node == *heap) {
        *heap = NULL;
    } else {
        *(node->previous->child == node ? &node->previous->child : &node->previous->next) =
            node->next;
        if (node->next)
            node->next->previous = node->previous;
    }
    *heap = meld(*heap, meld_siblings(node->child));
    node->child = node->next = node->previous = NULL;
}
