/* report.h: aggregates the calls or runs of a period by label, from the coarsest data that gives
 * the answer. Blocks; on the connection's thread. A report owns its rows, and borrows the query's
 * text. Hours of the day are those of the process's time zone. */
#pragma once
#include "core/trace/groups.h"
#include "features/reports/column.h"
#include "features/reports/filter.h"
#include "services/store/schema.h"

enum { REPORT_LABELS_MAX = 8, REPORT_ROWS_MAX = 10000, REPORT_RANKED_MAX = 50000 };

/* Every zone's offset is a multiple of this. */
#define ZONE_STEP_US (15 * US_PER_MINUTE)

/* A label that is no field: the hour of the day in which the call arrived, or the run ended. */
extern const struct field report_hour;

struct report_figure {
    const struct column *column;
    size_t part;
};

struct report_query {
    enum view view;
    struct period period;
    bool rates_over_period; /* rather than from the first arrival to the last end */
    const struct field *by[REPORT_LABELS_MAX];
    size_t by_count;
    struct span workflow; /* absent for all */
    struct filters filters;
    column_set columns; /* that will be read. Leaving percentiles out saves most of the work */
    struct report_figure
        order;    /* of the rows, the largest first; without a column, by their labels */
    size_t limit; /* of the rows; 0 for REPORT_ROWS_MAX */
};

/* Sets `by` from a list such as "workflow,tier". Set the view first. */
MUST_USE bool report_parse_labels(struct report_query *query, struct span list,
                                  struct error *error);

/* A name such as "goodput" or "ttft_ms.p95". */
MUST_USE bool report_parse_figure(enum view view, struct span name, struct report_figure *figure,
                                  struct error *error);
/* Sets `columns` from a list of such names, or of whole columns. Set the view first. */
MUST_USE bool report_parse_columns(struct report_query *query, struct span list,
                                   struct error *error);

struct report_row {
    struct trace labels; /* only the query's are set */
    int hour;
    bool is_rest; /* stands for all the groups past the limit, and has no labels */
    const struct aggregate *aggregate;
    double seconds; /* what its rates are taken over */
    double rank;    /* its figure in the query's order */
};

struct report {
    struct report_query query;
    struct report_row *rows;
    size_t row_count;
    size_t group_count; /* before the limit, up to REPORT_ROWS_MAX or with an order
                           REPORT_RANKED_MAX */
    struct aggregate total;
    double seconds;

    bool needs_traces;         /* rollups lack one of the labels */
    int64_t missing_us;        /* of the period, whose data retention has removed */
    int64_t traces_from_us;    /* earlier ones have been removed */
    bool has_other_in_rollups; /* some calls' names are known only as GROUP_OTHER */

    struct groups groups;
    struct aggregate rest;
};

/* A failure is left in the database. Free the report either way. */
void report_build(struct report *report, struct database *db, const struct report_query *query);

/* What every report asks first, so that many reports of one snapshot need to ask only once. */
struct report_source {
    struct database *db;
    struct period removed[RESOLUTION_COUNT];
    int64_t resting_from_us; /* when the first run that the rollups lack ended, or NONE */
};
struct report_source report_source_of(struct database *db);
void report_build_from(struct report *report, const struct report_source *source,
                       const struct report_query *query);

void report_free(struct report *report);
/* report_rows.c: the second half of report_build, which turns its groups into rows. */
void report_list_rows(struct report *report, struct database *db, bool by_hour);
/* The local hour of the day. */
int report_hour_at(int64_t unix_us);

/* The whole report as one JSON object, then a newline. */
void report_add_json(struct buf *out, const struct report *report);

/* A row's label as plain text, or as JSON. For null the first adds nothing, and is false. */
bool report_add_label(struct buf *out, const struct report_row *row, const struct field *label);
void report_add_label_json(struct buf *out, const struct report_row *row,
                           const struct field *label);
