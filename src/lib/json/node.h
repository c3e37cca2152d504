/* node.h: reads scanned JSON. Pure functions, whose results borrow the document and its text.
 * All accept NULL or a node of another type, and then find nothing, so lookups can be chained. */
#pragma once
#include "lib/base/buf.h"
#include "lib/json/scan.h"

static inline bool jnode_has_type(const struct jnode *node, enum jtype type) {
    return node && node->type == type;
}

/* There, and not null. */
static inline bool jnode_is_set(const struct jnode *node) {
    return node && node->type != J_NULL;
}

static inline struct span jnode_raw(const struct jnode *node) {
    return node ? (struct span){node->at, node->len} : SPAN_NONE;
}

/* What stands between a string's quotes, still escaped. */
static inline struct span jnode_inner(const struct jnode *node) {
    return jnode_has_type(node, J_STRING) ? (struct span){node->at + 1, node->len - 2} : SPAN_NONE;
}

static inline const struct jnode *jnode_first(const struct jnode *array) {
    return jnode_has_type(array, J_ARRAY) && array->size > 1 ? array + 1 : NULL;
}

static inline const struct jnode *jnode_next(const struct jnode *element) {
    return element->last ? NULL : element + element->size;
}

static inline const struct jnode *jnode_first_key(const struct jnode *object) {
    return object && object->type == J_OBJECT && object->size > 1 ? object + 1 : NULL;
}

static inline const struct jnode *jnode_value(const struct jnode *key) {
    return key + 1;
}

static inline const struct jnode *jnode_next_key(const struct jnode *key) {
    return jnode_next(jnode_value(key));
}

#define JNODE_EACH(element, array)                                                                 \
    for (const struct jnode *(element) = jnode_first(array); (element);                            \
         (element) = jnode_next(element))
#define JNODE_EACH_KEY(key, object)                                                                \
    for (const struct jnode *(key) = jnode_first_key(object); (key); (key) = jnode_next_key(key))

bool jnode_escaped_equals(const struct jnode *string, struct span text);

/* Compares a string after unescaping. */
ALWAYS_INLINE bool jnode_equals(const struct jnode *node, struct span text) {
    return jnode_has_type(node, J_STRING) &&
           (node->escaped ? jnode_escaped_equals(node, text) : span_equal(jnode_inner(node), text));
}

ALWAYS_INLINE bool jnode_is(const struct jnode *node, const char *text) {
    return jnode_equals(node, span_of(text));
}

/* The value of the first member of that name. */
const struct jnode *jnode_find(const struct jnode *object, struct span name);

ALWAYS_INLINE const struct jnode *jnode_get(const struct jnode *object, const char *name) {
    return jnode_find(object, span_of(name));
}

/* The position of a string among `count` names, or NONE. */
int jnode_index(const struct jnode *string, const char *const *names, size_t count);
/* Looks up `count` members in one pass. Returns the name of one that stands twice, else NULL. */
const char *jnode_pick(const struct jnode *object, const char *const *names, size_t count,
                       const struct jnode **values);
/* Elements or members. */
size_t jnode_length(const struct jnode *container);
/* A whole number that is not negative, however spelled (7, 7.0, 7e0), capped at 2^53; else NONE. */
int64_t jnode_count(const struct jnode *number);
/* NAN if it is not a finite number. */
double jnode_number(const struct jnode *number);
/* Adds a string's text, unescaped. A lone surrogate becomes U+FFFD. */
void jnode_add_text(struct buf *out, const struct jnode *string);
/* The same for what stands between the quotes of scanned strings, of which it may join several. */
void jnode_add_inner(struct buf *out, struct span inner);
/* Takes one character off the front of a scanned string's inner text. A stray byte is U+FFFD. */
uint32_t jnode_take_character(struct span *inner);
