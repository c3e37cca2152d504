/* schema_notes.h: a compiled schema is its scanned text, with a note beside each node.
 * Private to json/. schema.c writes the notes, and schema_check.c reads them. */
#pragma once
#include "lib/json/regex.h"
#include "lib/json/schema.h"

enum keyword {
    K_SKIPPED, /* only in a lenient schema */
    K_ANNOTATION,
    K_DEFS,
    K_REF,
    K_TYPE,
    K_ENUM,
    K_CONST,
    K_ALL_OF,
    K_ANY_OF,
    K_ONE_OF,
    K_NOT,
    /* For objects. */
    K_PROPERTIES,
    K_REQUIRED,
    K_ADDITIONAL_PROPERTIES,
    K_MIN_PROPERTIES,
    K_MAX_PROPERTIES,
    /* For arrays. */
    K_ITEMS,
    K_PREFIX_ITEMS,
    K_MIN_ITEMS,
    K_MAX_ITEMS,
    K_UNIQUE_ITEMS,
    /* For strings. */
    K_MIN_LENGTH,
    K_MAX_LENGTH,
    K_PATTERN,
    /* For numbers. */
    K_MINIMUM,
    K_MAXIMUM,
    K_EXCLUSIVE_MINIMUM,
    K_EXCLUSIVE_MAXIMUM,
    K_MULTIPLE_OF,
};

/* Of a schema, or of a keyword's key. */
struct note {
    enum keyword keyword;
    bool is_queued;
    const struct jnode *next_queued;
    const struct jnode *target; /* of $ref; the `properties` or `prefixItems` beside a keyword */
    struct regex *regex;
};

struct schema {
    struct buf text;
    struct jdoc doc;
    const struct jnode *root;
    struct note *notes;
};

static inline struct note *schema_note(const struct schema *schema, const struct jnode *node) {
    return &schema->notes[node - schema->root];
}

/* Writes "<before>#/path/to/node<after>", with the names as the schema spells them. */
void schema_describe(const struct schema *schema, const struct jnode *node, const char *before,
                     const char *after, struct error *error);
