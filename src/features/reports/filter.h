/* filter.h: conditions on a trace's fields, all of which must hold. Pure functions.
 * Borrows the values' text. A zeroed set admits every trace. */
#pragma once
#include "core/trace/field.h"
#include "lib/base/error.h"

enum { FILTERS_MAX = 12 };

struct filter {
    const struct field *field;
    struct span text; /* absent for any value but null */
    int number;       /* what the text stands for, in a field that holds no text */
};

struct filters {
    struct filter all[FILTERS_MAX];
    size_t count;
};

/* The field of that name, if traces can be picked by it. */
const struct field *filter_field(struct span name);
/* A list, such as `rules`, matches if it holds the value. */
MUST_USE bool filters_add(struct filters *filters, const struct field *field, struct span text,
                          struct error *error);
bool filters_admit(const struct filters *filters, const struct trace *trace);

/* The value that one of them asks of that text field, or absent. */
struct span filters_value(const struct filters *filters, const char *name);
/* Rollups lack one of the fields. */
bool filters_need_traces(const struct filters *filters);
/* One is about a name, which a rollup may have lost. */
bool filters_need_names(const struct filters *filters);
