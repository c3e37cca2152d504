#include <math.h>

#include "app/cli/table.h"
#include "app/cli/whatif.h"
#include "core/trace/form.h"
#include "lib/base/csv.h"
#include "lib/base/human.h"
#include "lib/base/moment.h"
#include "lib/base/text.h"

static const struct shown {
    const char *title, *figure;
    struct human (*show)(double value);
} shown[] = {
    {"calls", "calls", human_count},          {"in budget", "attainment", human_share},
    {"ttft p50", "ttft_ms.p50", human_ms},    {"ttft p95", "ttft_ms.p95", human_ms},
    {"ttft p99", "ttft_ms.p99", human_ms},    {"total p50", "total_ms.p50", human_ms},
    {"total p95", "total_ms.p95", human_ms},  {"total p99", "total_ms.p99", human_ms},
    {"errors", "error_rate", human_share},    {"timeouts", "timeout_rate", human_share},
    {"refused", "refusal_rate", human_share}, {"cut short", "cut_rate", human_share},
    {"cost", "cost_usd", human_usd},
};

static void add_cells(struct table *table, const struct shown *one, struct interval figure) {
    struct buf range = buf_with_limit(KIB);
    if (figure.high > figure.low)
        buf_printf(&range, "(%s to %s)", one->show(figure.low).text, one->show(figure.high).text);
    table_cell(table, one->show(figure.value).text);
    table_span(table, buf_span(&range));
    buf_free(&range);
}

static void add_line(struct buf *out, const char *before, struct span text) {
    buf_add_text(out, before);
    text_add_printable(out, text);
    buf_add_char(out, '\n');
}

static void add_row(struct buf *out, const struct whatif_row *row) {
    struct table table = table_new("<|actual|<|self-check|predicted|<");
    for (const struct shown *one = shown; one < shown + COUNT(shown); one++) {
        struct interval actual = whatif_figure(row->actual, one->figure);
        struct interval predicted = whatif_figure(row->predicted, one->figure);
        if (isnan(actual.value) && isnan(predicted.value))
            continue;
        table_cell(&table, one->title);
        add_cells(&table, one, actual);
        table_cell(&table, one->show(whatif_figure(row->check, one->figure).value).text);
        add_cells(&table, one, predicted);
    }
    add_line(out, "\n", row->workflow);
    table_finish(&table, out);
    if (row->reason)
        add_line(out, "No figure. ", span_of(row->reason));
}

static void add_solution(struct buf *out, const struct whatif_answer *answer) {
    if (answer->file_count) {
        struct table table = table_new("~candidate|<keeps the budgets|cost");
        for (size_t i = 0; i < answer->file_count; i++) {
            table_cell(&table, answer->files[i]);
            table_cell(&table, answer->verdicts[i].keeps_budgets ? "yes" : "no");
            table_cell(&table, human_usd(answer->verdicts[i].cost_usd).text);
        }
        table_finish(&table, out);
        add_line(out,
                 answer->is_found ? "\nThe cheapest that keeps the budgets: "
                                  : "\nNone keeps the budgets. The figures are for ",
                 span_of(answer->files[answer->best]));
    } else {
        buf_add_text(out, answer->is_found
                              ? "The fewest replicas that keep the budgets:"
                              : "No number of replicas keeps the budgets. The figures are for:");
        for (size_t i = 0; i < answer->replica_count; i++) {
            buf_add_char(out, ' ');
            text_add_printable(out, answer->replicas[i].upstream);
            buf_printf(out, "=%zu", answer->replicas[i].count);
        }
        buf_add_char(out, '\n');
    }
    buf_add_char(out, '\n');
}

void whatif_add_table(struct buf *out, const struct whatif_answer *answer) {
    const struct whatif_result *result = &answer->result;
    if (answer->is_solved)
        add_solution(out, answer);
    buf_printf(out,
               "Calls from %s to %s, with 95%% intervals.\n"
               "The self-check is a replay under the configuration that was in force.\n",
               moment_format(result->period.from_us).text,
               moment_format_with_zone(result->period.to_us).text);
    for (size_t i = 0; i < result->row_count; i++)
        add_row(out, &result->rows[i]);
    for (size_t i = 0; i < result->note_count; i++)
        add_line(out, i ? "" : "\n", span_of(result->notes[i]));
}

static void add_number(struct buf *out, double value) {
    form_add_decimal(out, value, 9);
}

static void add_json_text(struct buf *out, const char *before, const char *text) {
    buf_add_text(out, before);
    form_add_string_or_null(out, span_of(text));
}

static void add_json_solution(struct buf *out, const struct whatif_answer *answer) {
    buf_printf(out, ",\"solution\":{\"found\":%s,\"replicas\":{",
               answer->is_found ? "true" : "false");
    for (size_t i = 0; i < answer->replica_count; i++) {
        buf_add_text(out, i ? "," : "");
        form_add_string(out, answer->replicas[i].upstream);
        buf_printf(out, ":%zu", answer->replicas[i].count);
    }
    add_json_text(out, "},\"config\":", answer->file_count ? answer->files[answer->best] : NULL);
    buf_add_text(out, ",\"candidates\":[");
    for (size_t i = 0; i < answer->file_count; i++) {
        add_json_text(out, i ? ",{\"config\":" : "{\"config\":", answer->files[i]);
        buf_printf(out, ",\"keeps_budgets\":%s,\"cost_usd\":",
                   answer->verdicts[i].keeps_budgets ? "true" : "false");
        add_number(out, answer->verdicts[i].cost_usd);
        buf_add_char(out, '}');
    }
    buf_add_text(out, "]}");
}

void whatif_add_json(struct buf *out, const struct whatif_answer *answer) {
    buf_add_char(out, '{');
    whatif_add_members(out, &answer->result);
    if (answer->is_solved)
        add_json_solution(out, answer);
    buf_add_text(out, "}\n");
}

static void add_csv_numbers(struct buf *out, struct interval figure, size_t count) {
    const double values[] = {figure.value, figure.low, figure.high};
    for (size_t i = 0; i < count; i++) {
        buf_add_char(out, ',');
        if (isfinite(values[i]))
            add_number(out, values[i]);
    }
}

void whatif_add_csv(struct buf *out, const struct whatif_answer *answer) {
    const struct whatif_result *result = &answer->result;
    buf_add_text(out, "workflow,figure,actual,actual_low,actual_high,self_check,predicted,"
                      "predicted_low,predicted_high,reason\n");
    for (const struct whatif_row *row = result->rows; row < result->rows + result->row_count;
         row++) {
        for (size_t i = 0; i < whatif_figure_count; i++) {
            const char *name = whatif_figure_names[i];
            csv_add_text(out, row->workflow);
            buf_printf(out, ",%s", name);
            add_csv_numbers(out, whatif_figure(row->actual, name), 3);
            add_csv_numbers(out, whatif_figure(row->check, name), 1);
            add_csv_numbers(out, whatif_figure(row->predicted, name), 3);
            buf_add_char(out, ',');
            csv_add_text(out, span_of(row->reason ? row->reason : ""));
            buf_add_char(out, '\n');
        }
    }
}
