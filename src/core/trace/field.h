/* field.h: the one table of a trace's fields, which drives its stored form, JSON, CSV and grouping.
 * Constant data. A tag is stored on disk: never change one, or give it to another field. */
#pragma once
#include "core/trace/trace.h"

enum field_type {
    FIELD_ID,       /* int64_t, shown as a request id */
    FIELD_TIME,     /* the same, shown as the time that it holds */
    FIELD_TEXT,     /* struct span */
    FIELD_WORDS,    /* struct span, with commas between the words of a list */
    FIELD_COUNT,    /* int64_t */
    FIELD_MICROS,   /* int64_t, shown as milliseconds */
    FIELD_NANOS,    /* likewise */
    FIELD_INT,      /* int */
    FIELD_ENUM,     /* a position in `names` */
    FIELD_BITS,     /* unsigned, shown as a list of `names` */
    FIELD_BOOL,     /* bool */
    FIELD_REAL,     /* double */
    FIELD_ATTEMPTS, /* `attempts` and `attempt_count`, each by attempt_fields */
    FIELD_GAPS,     /* `gaps` */
};

enum field_use {
    FIELD_SHOWN,
    FIELD_LABEL,    /* reports can group by it */
    FIELD_ROLLED,   /* a label that rollups keep */
    FIELD_STAGE,    /* shown inside `stages` */
    FIELD_INTERNAL, /* stored, but not shown */
};

enum { FIELD_UNSTORED = 0, FIELD_TAG_END = 128 };

struct field {
    const char *name;
    unsigned tag;
    enum field_type type;
    size_t offset; /* in struct trace, or struct trace_attempt */
    enum field_use use;
    const char *const *names;
    size_t name_count;
};

/* In the order in which they are shown. */
extern const struct field trace_fields[], attempt_fields[];
extern const size_t trace_field_count, attempt_field_count;

/* The member of `owner` that a field describes. */
#define FIELD_VALUE(type, field, owner)                                                            \
    (*(type const *)(const void *)((const char *)(owner) + (field)->offset))

static inline bool field_is_label(const struct field *field) {
    return field->use == FIELD_LABEL || field->use == FIELD_ROLLED;
}

/* One of trace_fields, or NULL. */
const struct field *field_named(struct span name);
