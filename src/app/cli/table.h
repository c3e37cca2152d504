/* table.h: aligned columns for a terminal. Main thread. Owns copies of its cells.
 * Any bytes may go in a cell: they are escaped, and measured by their width on screen. */
#pragma once
#include "lib/base/buf.h"

enum { TABLE_COLUMNS_MAX = 32, TABLE_WIDTH = 100 };

enum align {
    ALIGN_RIGHT,
    ALIGN_LEFT,
    ALIGN_NAME, /* left, and shortened in the middle if the table would pass TABLE_WIDTH */
};

struct table {
    struct buf cells; /* a NUL after each */
    enum align aligns[TABLE_COLUMNS_MAX];
    size_t widths[TABLE_COLUMNS_MAX];
    size_t column_count, cell_count;
};

/* A table with the columns of `titles`, such as "<job|~workflow|cost": a '<' in front is
 * ALIGN_LEFT, and a '~' is ALIGN_NAME. If no column has a title, none is shown. */
struct table table_new(const char *titles);
/* Add any more columns first, then the cells, row by row. */
void table_column(struct table *table, struct span title, enum align align);
void table_span(struct table *table, struct span text);
void table_cell(struct table *table, const char *text);
/* Adds the table to `out`, and frees it. */
void table_finish(struct table *table, struct buf *out);
