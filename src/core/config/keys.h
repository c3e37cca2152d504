/* keys.h: the table of every configuration key. Constant data.
 * To add a key, add its field to config.h and its row to its section's table, from which
 * docs/reference/configuration.md is written. A budget or upstream key that cannot change an
 * answer is also named in fingerprint.c. */
#pragma once
#include "core/config/refine.h"
#include "lib/base/human.h"

struct key;
struct node;
struct reader;

typedef bool key_reader(struct reader *reader, const struct key *key, const struct node *node,
                        void *field);
/* Checks keys against each other, and derives the fields that no key fills. */
typedef bool section_finisher(struct reader *reader, const struct node *map, void *target);

/* Each with the field that it fills. A list or map fills a pointer and the size_t after it, and a
 * list may be written as a single value. */
enum key_type {
    KEY_COUNT,      /* int64_t */
    KEY_DURATION,   /* int64_t milliseconds, written with a unit */
    KEY_SIZE,       /* int64_t bytes, written with a unit */
    KEY_DECIMAL,    /* double */
    KEY_SHARE,      /* double: a fraction, written and bounded in percent */
    KEY_SWITCH,     /* bool */
    KEY_CHOICE,     /* an enum: the position among `choices` */
    KEY_CHOICES,    /* unsigned: a list, as one bit per position */
    KEY_TEXT,       /* const char * */
    KEY_TEXTS,      /* a list of those */
    KEY_ARGUMENTS,  /* the same, which may repeat */
    KEY_PATH,       /* const char *, written relative to the file */
    KEY_HEADERS,    /* a map, as struct header_setting */
    KEY_REFERENCE,  /* a pointer to an item of `collection`, written as its name */
    KEY_REFERENCES, /* a list of those */
    KEY_SECTION,    /* a struct that `section` describes */
    KEY_COLLECTION, /* a map from names to such structs, which start like struct named */
    KEY_CUSTOM,     /* what `read` makes, or zero. With a `section` and a `max`, a list of those */
};

enum collection {
    COLLECTION_UPSTREAMS,
    COLLECTION_MODELS,
    COLLECTION_WEBHOOKS,
    COLLECTION_WORKFLOWS,
    COLLECTION_TIERS,
    COLLECTION_TENANTS,
    COLLECTION_COUNT
};

struct key {
    const char *name;
    enum key_type type;
    size_t offset, size;   /* of all that it fills, so that copying these bytes copies the key */
    const char *about;     /* one sentence without its full stop, for the manual and for editors */
    const char *fallback;  /* the default, as it would be written; without one the field is unset */
    const char *otherwise; /* the default in words, where it is derived */
    bool required;
    int64_t min, max;           /* of a number, or of the length of a list or map */
    bool above_min;             /* a share may not be `min` itself */
    const char *const *choices; /* a KEY_COUNT may have two: they give FIRST_WORD and SECOND_WORD */
    size_t choice_count;
    /* Checks text and may tidy it. Its error never repeats a secret. */
    refiner *refine;
    key_reader *read;
    const struct section *section;
    enum collection collection;
};

/* Keys are read in the order of their rows, so a collection goes before what refers to it. */
struct section {
    const struct key *keys;
    size_t key_count;
    size_t size;                    /* of its struct, where a collection or list holds it */
    const struct section *included; /* more keys of the same map, for a struct inside this one */
    size_t included_offset;
    section_finisher *finish;
};

extern const struct section config_section, budget_section;
extern const char *const collection_nouns[COLLECTION_COUNT]; /* "upstream" and so on */

/* The row of that name, in the section or in what it includes; or NULL. */
const struct key *section_key(const struct section *section, const char *name);
/* Its `min` or `max` as a user would write it, in the largest unit that divides it. */
struct human key_bound(const struct key *key, int64_t value);
