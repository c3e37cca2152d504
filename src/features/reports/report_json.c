#include "core/trace/form.h"
#include "features/reports/column.h"
#include "features/reports/report.h"
#include "lib/base/clock.h"

static void add_json_column(struct buf *out, const struct column *column,
                            const struct report_row *row) {
    size_t parts = column_part_count(column);
    buf_printf(out, "\"%s\":", column->name);
    for (size_t part = 0; part < MAX(parts, (size_t)1); part++) {
        if (parts)
            buf_printf(out, "%c\"%s\":", part ? ',' : '{', column_part_name(column, part));
        form_add_decimal(out, column_value(column, part, row->aggregate, row->seconds),
                         column->decimals);
    }
    buf_add_text(out, parts ? "}" : "");
}

static void add_json_row(struct buf *out, const struct report *report,
                         const struct report_row *row) {
    buf_add_char(out, '{');
    for (size_t i = 0; i < report->query.by_count && row->aggregate != &report->total; i++) {
        buf_printf(out, "\"%s\":", report->query.by[i]->name);
        report_add_label_json(out, row, report->query.by[i]);
        buf_add_char(out, ',');
    }
    size_t count;
    const struct column *all = columns_of(report->query.view, &count);
    for (size_t i = 0, shown = 0; i < count; i++) {
        if (!column_is_in(&all[i], report->query.columns))
            continue;
        buf_add_text(out, shown++ ? "," : "");
        add_json_column(out, &all[i], row);
    }
    buf_add_char(out, '}');
}

void report_add_json(struct buf *out, const struct report *report) {
    struct period period = report->query.period;
    char from[CLOCK_TEXT_SIZE], to[CLOCK_TEXT_SIZE];
    clock_format(period.from_us, from);
    clock_format(period.to_us == END_OF_TIME_US ? clock_unix_us() : period.to_us, to);
    buf_printf(out,
               "{\"metrics_version\":%d,\"view\":\"%s\",\"window\":{\"from\":\"%s\",\"to\":\"%s\","
               "\"seconds\":",
               METRICS_VERSION, view_names[report->query.view], from, to);
    form_add_decimal(out, report->seconds, 6);
    buf_printf(out, ",\"partial\":%s},", report->missing_us ? "true" : "false");
    if (report->query.limit)
        buf_printf(out, "\"groups\":%zu,", report->group_count);
    buf_add_text(out, "\"total\":");
    add_json_row(out, report,
                 &(struct report_row){.aggregate = &report->total, .seconds = report->seconds});
    buf_add_text(out, ",\"rows\":[");
    for (size_t i = 0; i < report->row_count; i++) {
        buf_add_text(out, i ? ",\n" : "\n");
        add_json_row(out, report, &report->rows[i]);
    }
    buf_add_text(out, report->row_count ? "\n]}\n" : "]}\n");
}
