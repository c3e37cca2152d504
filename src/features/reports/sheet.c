#include "features/reports/sheet.h"

#include <math.h>

#include "core/trace/form.h"
#include "features/reports/column.h"
#include "lib/base/csv.h"

static void add_figure(struct buf *out, const struct column *column, size_t part,
                       const struct report_row *row) {
    if (!row) {
        buf_add_text(out, column->name);
        if (column_part_count(column))
            buf_printf(out, ".%s", column_part_name(column, part));
        return;
    }
    double value = column_value(column, part, row->aggregate, row->seconds);
    if (isfinite(value))
        form_add_decimal(out, value, column->decimals);
}

/* Without a row, the line of titles. */
static void add_line(struct buf *out, const struct report *report, const struct report_row *row) {
    struct buf label = buf_with_limit(MIB);
    for (size_t i = 0; i < report->query.by_count; i++) {
        label.len = 0;
        if (row)
            report_add_label(&label, row, report->query.by[i]);
        buf_add_text(out, i ? "," : "");
        csv_add_text(out, row ? buf_span(&label) : span_of(report->query.by[i]->name));
    }
    size_t count;
    const struct column *all = columns_of(report->query.view, &count);
    for (const struct column *column = all; column < all + count; column++) {
        if (!column_is_in(column, report->query.columns))
            continue;
        for (size_t part = 0; part < MAX(column_part_count(column), (size_t)1); part++) {
            buf_add_char(out, ',');
            add_figure(out, column, part, row);
        }
    }
    buf_add_char(out, '\n');
    out->failed |= label.failed;
    buf_free(&label);
}

void sheet_add_report(struct buf *out, const struct report *report) {
    add_line(out, report, NULL);
    for (size_t i = 0; i < report->row_count; i++)
        add_line(out, report, &report->rows[i]);
}

void sheet_add_trace(struct buf *out, const struct trace *trace) {
    struct buf cell = buf_with_limit(MIB);
    for (size_t i = 0; i < trace_field_count; i++) {
        const struct field *field = &trace_fields[i];
        if (field->use == FIELD_INTERNAL)
            continue;
        cell.len = 0;
        if (trace)
            form_add_plain(&cell, field, trace);
        else
            buf_printf(&cell, "%s%s", field->use == FIELD_STAGE ? "stages." : "", field->name);
        buf_add_text(out, i ? "," : "");
        csv_add_text(out, buf_span(&cell));
    }
    buf_add_char(out, '\n');
    out->failed |= cell.failed;
    buf_free(&cell);
}
