/* column.h: the tables of each view's figures, each worked out from an aggregate. Pure functions.
 * docs/reference/metrics.md defines them. A figure that is not known is NAN. */
#pragma once
#include "core/trace/aggregate.h"

enum column_kind {
    COLUMN_SUM,
    COLUMN_RATE,       /* a sum per second */
    COLUMN_SUM_IF_ANY, /* unknown unless `over` counts something */
    COLUMN_RATIO,      /* of one sum to another */
    COLUMN_MONEY,      /* a sum, or a ratio, that is unknown when nothing was priced */
    COLUMN_SPREAD,
    COLUMN_SPREAD_RATE,    /* the total of a spread, per second */
    COLUMN_SPREAD_INVERSE, /* of its mean */
    COLUMN_STAGES,
};

struct column {
    const char *name;
    enum column_kind kind;
    int of, over;   /* an enum sum or enum spread; and the enum sum that divides it, or NONE */
    int decimals;   /* when written out */
    double factor;  /* from the aggregate's unit to the column's */
    enum view view; /* of the report that it needs */
};

/* It lies between 0 and 1. */
static inline bool column_is_share(const struct column *column) {
    return column->kind == COLUMN_RATIO && column->factor == 1 && column->of != SUM_BURN &&
           column->of != SUM_RUN_BURN && column->of != SUM_RUN_CALLS;
}

const struct column *columns_of(enum view view, size_t *count);

/* Some of one view's columns, by their positions. 0 stands for all. */
typedef uint64_t column_set;
column_set column_bit(const struct column *column);
static inline bool column_is_in(const struct column *column, column_set set) {
    return !set || (set & column_bit(column));
}
/* As `aggregate.skipped`, the spreads that none of them needs. */
unsigned columns_skip(enum view view, column_set set);

/* Some columns have parts, such as "p95" or "model_ms". The rest have none, and take part 0. */
size_t column_part_count(const struct column *column);
const char *column_part_name(const struct column *column, size_t part);
/* `seconds` is the time that rates are taken over. */
double column_value(const struct column *column, size_t part, const struct aggregate *aggregate,
                    double seconds);

/* Looks up a name without a part. NULL if there is none. */
const struct column *column_whole(enum view view, struct span name);
/* Looks up a name such as "goodput" or "ttft_ms.p95". NULL if there is none. */
const struct column *column_in_view(enum view view, struct span name, size_t *part);
/* The same in the model view, or else in the feature view. */
const struct column *column_named(struct span name, size_t *part);
