#include "app/bench/rows.h"

#include <ctype.h>
#include <math.h>

#include "app/bench/plan.h"

enum { TITLE_LINES_MAX = 30, NAME_MAX_LEN = 40 };

bool rows_open(struct rows *rows, const char *path, const struct row_layout *layout,
               struct error *error) {
    *rows = (struct rows){.layout = layout, .text = buf_with_limit(32 * MIB), .doc.max_depth = 128};
    return lines_open(&rows->lines, path, error);
}

void rows_close(struct rows *rows) {
    lines_close(&rows->lines);
    buf_free(&rows->text);
    jdoc_free(&rows->doc);
}

/* The column that a header or key names, or NONE. `*spelling` is which of its names it was. */
static int column_named(const struct row_layout *layout, struct span written, int *spelling) {
    char letters[NAME_MAX_LEN];
    struct span name = {letters, 0};
    for (size_t i = 0; i < written.len && name.len < sizeof letters; i++)
        if (isalnum((unsigned char)written.at[i]))
            letters[name.len++] = written.at[i];
    for (size_t column = 0; column < layout->count; column++)
        if ((*spelling = span_choice(name, layout->columns[column])) != NONE)
            return (int)column;
    return NONE;
}

static void forget_cells(struct rows *rows) {
    for (size_t column = 0; column < rows->layout->count; column++)
        rows->cells[column] = (struct row_cell){.name = NONE};
}

static struct span unless_blank(struct span text) {
    return span_trim(text).len ? text : SPAN_NONE;
}

static struct span cell_at(const struct rows *rows, size_t position) {
    size_t from = position ? rows->ends[position - 1] : 0;
    return (struct span){buf_span(&rows->text).at + from, rows->ends[position] - from};
}

/* Adds the text of a quoted cell, which may go on over further lines, and leaves what follows. */
static bool read_quoted(struct rows *rows, struct span *rest, struct error *error) {
    for (*rest = span_after(*rest, 1);;) {
        bool closes = memchr(rest->at, '"', rest->len);
        buf_add(&rows->text, span_cut(rest, '"'));
        if (closes && !span_starts(*rest, "\""))
            return true;
        buf_add_char(&rows->text, closes ? '"' : '\n');
        if (closes) {
            *rest = span_after(*rest, 1);
            continue;
        }
        bool may_go_on = rows->has_layout && !rows->text.failed;
        enum read_result result = may_go_on ? lines_next(&rows->lines, error) : READ_END;
        if (result != READ_ONE)
            return result == READ_END && ROWS_FAIL(rows, error, "a quote is never closed");
        *rest = buf_span(&rows->lines.text);
    }
}

static bool split(struct rows *rows, struct error *error) {
    struct span rest = buf_span(&rows->lines.text);
    buf_clear(&rows->text);
    rows->width = 0;
    for (bool more = true; more;) {
        if (rows->width == ROWS_CELLS_MAX)
            return ROWS_FAIL(rows, error, "the row has more than %d cells", ROWS_CELLS_MAX);
        while (span_starts(rest, " "))
            rest = span_after(rest, 1);
        bool quoted = span_starts(rest, "\"");
        if (quoted && !read_quoted(rows, &rest, error))
            return false;
        more = rest.len && memchr(rest.at, rows->separator, rest.len);
        struct span plain = span_trim(span_cut(&rest, rows->separator));
        if (quoted && plain.len)
            return ROWS_FAIL(rows, error,
                             "text follows a closing quote; double the quotes inside a cell");
        buf_add(&rows->text, plain);
        rows->ends[rows->width++] = rows->text.len;
    }
    return !rows->text.failed || ROWS_FAIL(rows, error, "the row is longer than 32 MiB");
}

/* How many columns the cells name; 0 unless one of them is telling. */
static size_t match_header(struct rows *rows, size_t *repeated) {
    size_t matched = 0;
    bool tells = false;
    *repeated = 0;
    forget_cells(rows);
    for (size_t position = 0; position < rows->width; position++) {
        int spelling, column = column_named(rows->layout, cell_at(rows, position), &spelling);
        if (column == NONE)
            continue;
        if (rows->cells[column].name != NONE)
            *repeated = position + 1;
        rows->cells[column].name = spelling;
        rows->positions[column] = (int)position;
        tells |= rows->layout->telling >> column & 1;
        matched++;
    }
    return tells ? matched : 0;
}

/* Takes the line for the header if it is one, with the separator that makes most sense of it. */
static bool try_header(struct rows *rows, struct error *error) {
    size_t most = 0, repeated;
    char best = 0;
    for (const char *separator = ",;\t|"; *separator; separator++) {
        rows->separator = *separator;
        size_t matched = split(rows, error) ? match_header(rows, &repeated) : 0;
        size_t score = matched ? matched * ROWS_CELLS_MAX + rows->width : 0;
        if (score > most) {
            most = score;
            best = *separator;
        }
    }
    rows->separator = best;
    if (!best || !split(rows, error) || !match_header(rows, &repeated))
        return true;
    rows->has_layout = true;
    rows->header_width = rows->width;
    if (rows->width == 1)
        rows->separator = 0;
    return !repeated || ROWS_FAIL(rows, error,
                                  "column %zu means the same as an earlier one; "
                                  "remove one of them",
                                  repeated);
}

/* `*blank` tells whether all cells were. */
static bool read_csv_row(struct rows *rows, bool *blank, struct error *error) {
    if (!split(rows, error))
        return false;
    size_t used = rows->width;
    while (used && !unless_blank(cell_at(rows, used - 1)).at)
        used--;
    *blank = used == 0;
    if (used > rows->header_width)
        return ROWS_FAIL(rows, error,
                         "the row has %zu cells and the header %zu; put quotes around "
                         "text that holds the separator",
                         used, rows->header_width);
    for (size_t column = 0; column < rows->layout->count; column++) {
        size_t position = (size_t)rows->positions[column];
        bool has_cell = rows->cells[column].name != NONE && position < used;
        rows->cells[column].text = has_cell ? unless_blank(cell_at(rows, position)) : SPAN_NONE;
    }
    return true;
}

static bool read_json_row(struct rows *rows, struct error *error) {
    const struct jnode *object = jdoc_scan(&rows->doc, buf_span(&rows->lines.text));
    if (!jnode_has_type(object, J_OBJECT))
        return ROWS_FAIL(rows, error, "expected one whole JSON object on each line (%s)",
                         object ? "this is another value" : rows->doc.problem);
    forget_cells(rows);
    buf_clear(&rows->text);
    /* Unescaping lengthens nothing, so with this room the cells never move. */
    if (!buf_reserve(&rows->text, rows->lines.text.len))
        return ROWS_FAIL(rows, error, "out of memory");
    JNODE_EACH_KEY(key, object) {
        const struct jnode *value = jnode_value(key);
        int spelling, column = column_named(rows->layout, jnode_inner(key), &spelling);
        if (column == NONE || !jnode_is_set(value))
            continue;
        if (rows->cells[column].json)
            return ROWS_FAIL(rows, error, "%.*s means the same as an earlier key; remove one",
                             SPAN_ARG(span_head(jnode_raw(key), NAME_MAX_LEN)));
        size_t from = rows->text.len;
        jnode_add_text(&rows->text, value);
        struct span text =
            value->type == J_STRING ? span_after(buf_span(&rows->text), from) : jnode_raw(value);
        rows->cells[column] = (struct row_cell){unless_blank(text), value, spelling};
    }
    return true;
}

static bool refuse_layout(struct rows *rows, struct error *error) {
    rows->line = 1;
    return ROWS_FAIL(rows, error, "expected one JSON object a line, or a CSV header, with %s",
                     rows->layout->expected);
}

static bool find_layout(struct rows *rows, struct span line, struct error *error) {
    rows->has_layout = rows->is_json = span_starts(line, "{");
    if (rows->is_json)
        return true;
    if (span_is(line, "[") || span_starts(line, "[{"))
        return ROWS_FAIL(rows, error,
                         "this is a JSON array; write one object a line, as "
                         "jq -c '.[]' does");
    return rows->line > TITLE_LINES_MAX ? refuse_layout(rows, error) : try_header(rows, error);
}

enum read_result rows_next(struct rows *rows, struct error *error) {
    enum read_result result;
    while ((result = lines_next(&rows->lines, error)) == READ_ONE) {
        struct span line = span_trim(buf_span(&rows->lines.text));
        rows->line = rows->lines.number;
        bool had_layout = rows->has_layout, blank = true;
        if (line.len == 0 || span_is(line, "```")) /* the end of text pasted from a chat */
            continue;
        if (!had_layout && !find_layout(rows, line, error))
            return READ_FAILED;
        if (rows->is_json)
            return read_json_row(rows, error) ? READ_ONE : READ_FAILED;
        if (had_layout && !read_csv_row(rows, &blank, error))
            return READ_FAILED;
        if (!blank)
            return READ_ONE;
    }
    if (result == READ_END && !rows->has_layout && !refuse_layout(rows, error))
        return READ_FAILED;
    return result;
}

bool rows_number(const struct rows *rows, struct span text, double *number) {
    char digits[64];
    text = span_trim(text);
    if (text.len == 0 || text.len > sizeof digits)
        return false;
    memcpy(digits, text.at, text.len);
    char *comma = memchr(digits, ',', text.len);
    if (comma && rows->separator == ';')
        *comma = '.';
    return span_to_double((struct span){digits, text.len}, number);
}

bool rows_tokens(const struct rows *rows, size_t column, const char *what, int64_t *tokens,
                 struct error *error) {
    struct span text = span_trim(rows->cells[column].text);
    if (!text.len)
        return ROWS_FAIL(rows, error, "%s is missing", what);
    /* 2.000 is two thousand in much of the world. */
    bool ambiguous = text.len > 4 && strchr(".,", text.at[text.len - 4]) &&
                     !jnode_has_type(rows->cells[column].json, J_NUMBER);
    double number;
    if (ambiguous || !rows_number(rows, text, &number) || number != floor(number) || number < 0 ||
        number > BENCH_TOKENS_MAX)
        return ROWS_FAIL(rows, error,
                         "%s must be a whole number from 0 to %d, written without "
                         "separators",
                         what, BENCH_TOKENS_MAX);
    *tokens = (int64_t)number;
    return true;
}
