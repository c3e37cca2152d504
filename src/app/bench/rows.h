/* rows.h: reads named columns from CSV or JSON Lines, as people and spreadsheets save them.
 * Blocks; one thread at a time. Owns the file and one row, which the next replaces. */
#pragma once
#include "app/bench/lines.h"
#include "lib/json/node.h"

enum { ROWS_COLUMNS_MAX = 12, ROWS_CELLS_MAX = 256 };

struct row_layout {
    /* Each column's names, such as "inputlength|contexttokens": only the letters and digits of a
     * name count, in lower case. */
    const char *const *columns;
    size_t count;
    unsigned telling;     /* a bit for each column that shows a line to be the header */
    const char *expected; /* those columns in words, for an error */
};

struct row_cell {
    struct span text;         /* absent if the row has none, or a blank one */
    const struct jnode *json; /* in JSON Lines */
    int name;                 /* which of the column's names the file uses, or NONE */
};

struct rows {
    struct lines lines;
    const struct row_layout *layout;
    struct row_cell cells[ROWS_COLUMNS_MAX];
    int64_t line; /* on which the row began */
    bool is_json;
    char separator; /* 0 in a file of one column */

    bool has_layout;
    size_t header_width;
    int positions[ROWS_COLUMNS_MAX];
    struct buf text;
    size_t ends[ROWS_CELLS_MAX], width;
    struct jdoc doc;
};

/* Close it after a failure too. */
MUST_USE bool rows_open(struct rows *rows, const char *path, const struct row_layout *layout,
                        struct error *error);
/* Passes over titles and blank rows. */
enum read_result rows_next(struct rows *rows, struct error *error);
void rows_close(struct rows *rows);

/* Sets a message that starts with the file and line, and gives false. */
#define ROWS_FAIL(rows, error, ...)                                                                \
    (error_format((error), __VA_ARGS__),                                                           \
     FAIL((error), "%s:%lld: %s", (rows)->lines.path, (long long)(rows)->line, (error)->message))

/* A cell that holds a count of tokens. `what` names it in the error. */
MUST_USE bool rows_tokens(const struct rows *rows, size_t column, const char *what, int64_t *tokens,
                          struct error *error);
/* A number, with a decimal comma where commas don't separate the cells. */
MUST_USE bool rows_number(const struct rows *rows, struct span text, double *number);
