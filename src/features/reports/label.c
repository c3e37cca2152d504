#include "core/trace/form.h"
#include "features/reports/report.h"
#include "lib/base/text.h"

const struct field report_hour = {"hour", FIELD_UNSTORED, FIELD_INT, .use = FIELD_LABEL};

static bool fail_unknown(struct span name, struct error *error) {
    struct spelling spelling = {.word = name};
    struct buf known = buf_with_limit(KIB);
    for (size_t i = 0; i < trace_field_count; i++) {
        if (field_is_label(&trace_fields[i])) {
            spelling_offer(&spelling, trace_fields[i].name);
            buf_printf(&known, "%s, ", trace_fields[i].name);
        }
    }
    spelling_offer(&spelling, report_hour.name);
    name = text_clip(name, 80);
    if (spelling.best)
        error_format(error, "unknown label \"%.*s\"; did you mean \"%s\"?", SPAN_ARG(name),
                     spelling.best);
    else
        error_format(error, "unknown label \"%.*s\"; the labels are %sand %s", SPAN_ARG(name),
                     buf_text(&known), report_hour.name);
    buf_free(&known);
    return false;
}

static bool runs_have(const struct field *label) {
    static const char *const names[] = {"workflow", "tenant", "tier",    "user",      "run",
                                        "model",    "status", "verdict", "run_limit", "hour"};
    return span_index(span_of(label->name), names, COUNT(names)) != NONE;
}

bool report_parse_labels(struct report_query *query, struct span list, struct error *error) {
    query->by_count = 0;
    do {
        struct span name = span_trim(span_cut(&list, ','));
        const struct field *label =
            span_is(name, report_hour.name) ? &report_hour : field_named(name);
        if (!label || !field_is_label(label))
            return fail_unknown(name, error);
        if (query->view == VIEW_FEATURE && !runs_have(label))
            return FAIL(
                error,
                "a run has no \"%s\"; the feature view's labels are workflow, tenant, tier, "
                "user, run, model, status, verdict, run_limit and hour",
                label->name);
        for (size_t i = 0; i < query->by_count; i++) {
            if (query->by[i] == label)
                return FAIL(error, "\"%s\" is there twice", label->name);
        }
        if (query->by_count == REPORT_LABELS_MAX)
            return FAIL(error, "at most %d labels fit", REPORT_LABELS_MAX);
        query->by[query->by_count++] = label;
    } while (list.len);
    return true;
}

bool report_parse_figure(enum view view, struct span name, struct report_figure *figure,
                         struct error *error) {
    figure->column = column_in_view(view, name, &figure->part);
    return figure->column ||
           FAIL(error,
                "this view has no column \"%.*s\"; name one as the report's CSV does, "
                "such as attainment or queue_ms.p95",
                SPAN_ARG(text_clip(name, 80)));
}

bool report_parse_columns(struct report_query *query, struct span list, struct error *error) {
    do {
        struct span name = span_trim(span_cut(&list, ','));
        struct report_figure figure = {column_whole(query->view, name), 0};
        if (!figure.column && !report_parse_figure(query->view, name, &figure, error))
            return false;
        query->columns |= column_bit(figure.column);
    } while (list.len);
    return true;
}

bool report_add_label(struct buf *out, const struct report_row *row, const struct field *label) {
    if (row->is_rest)
        buf_add_text(out, GROUP_OTHER);
    else if (label == &report_hour)
        buf_add_int(out, row->hour);
    else
        return form_add_plain(out, label, &row->labels);
    return true;
}

void report_add_label_json(struct buf *out, const struct report_row *row,
                           const struct field *label) {
    if (row->is_rest)
        form_add_string(out, SPAN(GROUP_OTHER));
    else if (label == &report_hour)
        buf_add_int(out, row->hour);
    else
        form_add_json(out, label, &row->labels);
}
