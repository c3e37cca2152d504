/* list.h: an intrusive ring. The head and each member are a `struct link`. One thread at a time.
 * Owns nothing. A zeroed link is in no list; a head needs list_init. */
#pragma once
#include "lib/base/base.h"

struct link {
    struct link *previous, *next;
};

static inline void list_init(struct link *head) {
    head->previous = head->next = head;
}

static inline bool list_is_empty(const struct link *head) {
    return head->next == head;
}

static inline bool link_is_listed(const struct link *member) {
    return member->next != NULL;
}

static inline void list_append(struct link *head, struct link *member) {
    member->previous = head->previous;
    member->next = head;
    head->previous->next = member;
    head->previous = member;
}

/* Does nothing to a link that is in a list. */
static inline void list_append_once(struct link *head, struct link *member) {
    if (!link_is_listed(member))
        list_append(head, member);
}

/* Does nothing to a link that is in no list. */
static inline void link_remove(struct link *member) {
    if (!member->next)
        return;
    member->previous->next = member->next;
    member->next->previous = member->previous;
    member->previous = member->next = NULL;
}

/* Removes and returns the first member, or NULL. */
static inline struct link *list_shift(struct link *head) {
    struct link *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->previous = head;
    first->previous = first->next = NULL;
    return first;
}

/* The body may remove `member`, but no other. */
#define LIST_EACH(member, head)                                                                    \
    for (struct link * (member) = (head)->next, *member##_next = (member)->next;                   \
         (member) != (head); (member) = member##_next, member##_next = (member)->next)
