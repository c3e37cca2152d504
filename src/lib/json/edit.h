/* edit.h: changes scanned JSON by splicing, so that every other byte stays as it was and the text
 * is never copied. One thread at a time. Owns the new text; borrows the old.
 * Each function that starts an edit returns a buffer: write the new JSON there before the next one.
 * Edits must not overlap. Running out of room sets `text.failed`, and jedit_finish fails. */
#pragma once
#include "lib/json/node.h"

enum { JEDIT_MAX = 24, JEDIT_PARTS_MAX = 2 * JEDIT_MAX + 1 };

struct jedit {
    struct span source;
    struct buf text;
    struct splice {
        struct span removed;
        size_t text_from, text_to;
        bool adds_member;
    } splices[JEDIT_MAX];
    size_t count;
};

void jedit_init(struct jedit *edit, struct span source, size_t text_limit);
void jedit_free(struct jedit *edit);

/* Replaces any run of the source, which may be empty. */
struct buf *jedit_splice(struct jedit *edit, struct span removed);
struct buf *jedit_replace(struct jedit *edit, const struct jnode *node);
/* Replaces a member's value, or adds the member at the object's end. `name` needs no escapes. */
struct buf *jedit_set(struct jedit *edit, const struct jnode *object, const char *name);
/* Removes the members of these names, all in one go, as commas depend on what stays. */
void jedit_remove(struct jedit *edit, const struct jnode *object, const char *const *names,
                  size_t count);

/* Lists the pieces of the edited JSON, which borrow the source and `edit->text`. 0 on failure. */
size_t jedit_finish(struct jedit *edit, struct span parts[JEDIT_PARTS_MAX]);
