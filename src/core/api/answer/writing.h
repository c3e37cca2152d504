/* writing.h: small pieces of JSON that codecs share. Pure functions. */
#pragma once
#include "lib/json/edit.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Adds JSON that must fit one `data:` line. Outside strings a line break is only space. */
void add_on_one_line(struct buf *out, struct span json);
/* Adds a comma, unless a list or object has just been opened, or a key written. */
void add_comma(struct buf *out);
/* Adds `"name":`, after a comma if one is due. `name` needs no escapes. */
void add_key(struct buf *out, const char *name);
/* Adds a member with the value as it was spelled, if the value is set. */
void add_member(struct buf *out, const char *name, const struct jnode *value);
/* Adds a member that is a string, whose text is escaped already. */
void add_escaped(struct buf *out, const char *name, struct span text);
void add_count(struct buf *out, const char *name, int64_t count);
/* Ends a list or object whose member began at `start`, or takes that back if it is empty. */
void close_or_undo(struct buf *out, size_t start, char bracket);
/* These add to a `data:` line: a member by its key, all members but some NAMES, or one by value. */
void add_as_spelled(struct buf *out, const struct jnode *key);
void add_members(struct buf *out, const struct jnode *object, const char *const *but);
void add_value(struct buf *out, const char *name, const struct jnode *value);
/* Adds members that are written with ' for ". */
void add_fixed(struct buf *out, const char *members);
/* Adds an object as it is at its start: with `fixed` in place of some members. */
void add_opening(struct buf *out, const char *name, const struct jnode *object,
                 const char *const *but, const char *fixed);
/* What stands between the brackets of a list or object, without space around it. */
struct span inside_of(const struct jnode *container);
/* Absent, null, or a string, list or object with nothing in it. */
bool is_empty(const struct jnode *value);

/* The position that a member gives, or 0. */
static inline size_t index_in(const struct jnode *holder, const char *name) {
    return (size_t)MAX(jnode_count(jnode_get(holder, name)), 0);
}

typedef bool element_test(const struct jnode *element, const void *context);
/* Whether a string is among NAMES. */
bool is_one_of(const struct jnode *string, const char *const *names);
size_t count_matching(const struct jnode *list, element_test *matches, const void *context);
void add_list_without(struct buf *out, const struct jnode *list, element_test *goes,
                      const void *context);
/* Takes elements out of a list. False if none would be left, and then it makes no edit. */
bool thin_out(const struct jnode *list, element_test *goes, const void *context,
              struct jedit *edit);
