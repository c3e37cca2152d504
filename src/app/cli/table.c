#include "app/cli/table.h"

#include "lib/base/text.h"

enum { GUTTER = 2, NAME_WIDTH_MIN = 14 };

struct table table_new(const char *titles) {
    struct table table = {.cells = buf_with_limit(GIB)};
    for (struct span rest = span_of(titles); rest.len;) {
        struct span title = span_cut(&rest, '|');
        enum align align = span_starts(title, "<")   ? ALIGN_LEFT
                           : span_starts(title, "~") ? ALIGN_NAME
                                                     : ALIGN_RIGHT;
        table_column(&table, span_after(title, align != ALIGN_RIGHT), align);
    }
    return table;
}

void table_column(struct table *table, struct span title, enum align align) {
    INVARIANT(table->column_count < TABLE_COLUMNS_MAX && table->cell_count == table->column_count);
    table->aligns[table->column_count++] = align;
    table_span(table, title);
}

void table_span(struct table *table, struct span text) {
    size_t start = table->cells.len, column = table->cell_count++ % table->column_count;
    text_add_printable(&table->cells, text);
    size_t width = text_width(span_after(buf_span(&table->cells), start));
    table->widths[column] = MAX(table->widths[column], width);
    buf_add_char(&table->cells, '\0');
}

void table_cell(struct table *table, const char *text) {
    table_span(table, span_of(text));
}

static void narrow_names(struct table *table) {
    size_t total = GUTTER * (table->column_count - 1);
    for (size_t i = 0; i < table->column_count; i++)
        total += table->widths[i];
    for (; total > TABLE_WIDTH; total--) {
        size_t *widest = NULL;
        for (size_t i = 0; i < table->column_count; i++) {
            if (table->aligns[i] == ALIGN_NAME &&
                table->widths[i] > (widest ? *widest : NAME_WIDTH_MIN))
                widest = &table->widths[i];
        }
        if (!widest)
            return;
        (*widest)--;
    }
}

/* The longest start of printable text that is at most `width` wide. */
static struct span head_of_width(struct span text, size_t width) {
    size_t len = 0;
    while (len < text.len) {
        uint32_t c;
        struct span rest = span_after(text, len);
        size_t size = MAX(text_decode(rest, &c), (size_t)1);
        size_t needed = text_width(span_head(rest, size));
        if (needed > width)
            break;
        width -= needed;
        len += size;
    }
    return span_head(text, len);
}

/* Names that are alike tend to differ at their ends, so it is the middle that goes. */
static void add_shortened(struct buf *out, struct span text, size_t width) {
    struct span head = head_of_width(text, width / 2);
    size_t room = width - text_width(head) - 1;
    struct span tail = span_after(text, head_of_width(text, text_width(text) - room).len);
    uint32_t c;
    while (text_width(tail) > room)
        tail = span_after(tail, MAX(text_decode(tail, &c), (size_t)1));
    buf_printf(out, "%.*s…%.*s%*s", SPAN_ARG(head), SPAN_ARG(tail), (int)(room - text_width(tail)),
               "");
}

static void add_row(const struct table *table, struct span *cells, struct buf *out) {
    size_t start = out->len;
    for (size_t i = 0; i < table->column_count; i++) {
        struct span cell = span_cut(cells, '\0');
        int padding = (int)table->widths[i] - (int)text_width(cell);
        if (padding < 0)
            add_shortened(out, cell, table->widths[i]);
        else if (table->aligns[i] == ALIGN_RIGHT)
            buf_printf(out, "%*s%.*s", padding, "", SPAN_ARG(cell));
        else
            buf_printf(out, "%.*s%*s", SPAN_ARG(cell), padding, "");
        buf_printf(out, "%*s", GUTTER, "");
    }
    while (out->len > start && out->data[out->len - 1] == ' ')
        out->len--;
    if (out->len > start)
        buf_add_char(out, '\n');
}

void table_finish(struct table *table, struct buf *out) {
    out->failed |= table->cells.failed;
    narrow_names(table);
    for (struct span cells = buf_span(&table->cells); cells.len && !out->failed;)
        add_row(table, &cells, out);
    buf_free(&table->cells);
}
