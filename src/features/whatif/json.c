/* A result as JSON, with the report's names. */
#include <math.h>

#include "core/trace/form.h"
#include "features/whatif/whatif.h"
#include "lib/base/clock.h"

static void add_number(struct buf *out, double value) {
    form_add_decimal(out, value, 9);
}

/* A column's parts go in an object, as in a report. */
static void add_figures(struct buf *out, const struct whatif_sample *sample, bool intervals) {
    struct span open = SPAN_NONE;
    for (size_t i = 0; i < whatif_figure_count; i++) {
        struct span part = span_of(whatif_figure_names[i]), column = span_cut(&part, '.');
        struct interval figure = whatif_figure(sample, whatif_figure_names[i]);
        if (span_equal(column, open))
            buf_add_char(out, ',');
        else
            buf_printf(out, "%s%s\"%.*s\":%s", open.at ? "}" : "", i ? "," : "", SPAN_ARG(column),
                       part.len ? "{" : "");
        open = part.len ? column : SPAN_NONE;
        if (part.len)
            buf_printf(out, "\"%.*s\":", SPAN_ARG(part));
        if (!intervals || isnan(figure.value)) {
            add_number(out, figure.value);
            continue;
        }
        buf_add_char(out, '[');
        add_number(out, figure.low);
        buf_add_char(out, ',');
        add_number(out, figure.high);
        buf_add_char(out, ']');
    }
    buf_add_text(out, open.at ? "}" : "");
}

static void add_sample(struct buf *out, const char *name, const struct whatif_sample *sample) {
    buf_printf(out, ",\"%s\":%s", name, sample ? "{" : "null");
    if (!sample)
        return;
    add_figures(out, sample, false);
    buf_add_text(out, ",\"intervals\":{");
    add_figures(out, sample, true);
    buf_add_text(out, "}}");
}

static void add_row(struct buf *out, const struct whatif_row *row) {
    buf_add_text(out, "\n{\"workflow\":");
    form_add_string(out, row->workflow);
    add_sample(out, "actual", row->actual);
    add_sample(out, "self_check", row->check);
    add_sample(out, "predicted", row->predicted);
    buf_add_text(out, row->reason ? ",\"reason\":" : ",\"reason\":null");
    if (row->reason)
        form_add_string(out, span_of(row->reason));
    buf_add_char(out, '}');
}

void whatif_add_members(struct buf *out, const struct whatif_result *result) {
    char from[CLOCK_TEXT_SIZE], to[CLOCK_TEXT_SIZE];
    clock_format(result->period.from_us, from);
    clock_format(result->period.to_us + 999, to);
    buf_printf(out, "\"window\":{\"from\":\"%s\",\"to\":\"%s\"},\"notes\":[", from, to);
    for (size_t i = 0; i < result->note_count; i++) {
        buf_add_text(out, i ? "," : "");
        form_add_string(out, span_of(result->notes[i]));
    }
    buf_add_text(out, "],\"workflows\":[");
    for (size_t i = 0; i < result->row_count; i++) {
        buf_add_text(out, i ? "," : "");
        add_row(out, &result->rows[i]);
    }
    buf_add_text(out, "\n]");
}
