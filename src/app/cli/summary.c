#include <math.h>

#include "app/cli/report.h"
#include "app/cli/table.h"
#include "features/reports/column.h"
#include "lib/base/human.h"
#include "lib/base/moment.h"

struct figure {
    const char *title, *column;
    struct human (*show)(double value);
    bool only_if_any;
};

struct section {
    const char *heading;
    struct figure figures[STAGE_COUNT + 6]; /* one without a title ends them */
};

static const struct section model_sections[] = {
    {"Outcomes",
     {{"calls", "calls", .show = human_count},
      {"replayed", "replayed", .show = human_count, .only_if_any = true},
      {"calls/s", "arrival_rate", .show = human_rate},
      {"in budget", "attainment", .show = human_share},
      {"goodput/s", "goodput", .show = human_rate},
      {"errors", "error_rate", .show = human_share},
      {"refused", "refusal_rate", .show = human_share, .only_if_any = true},
      {"timeouts", "timeout_rate", .show = human_share},
      {"retried", "retry_rate", .show = human_share},
      {"preempted", "preemptions", .show = human_count, .only_if_any = true},
      {"cached", "cache_hit_rate", .show = human_share},
      {"correct", "accuracy", .show = human_share},
      {"burn", "burn_rate", .show = human_rate}}},
    {"Latency (ttft: to the first token; tpot: each token after it)",
     {{"ttft p50", "ttft_ms.p50", .show = human_ms},
      {"p95", "ttft_ms.p95", .show = human_ms},
      {"p99", "ttft_ms.p99", .show = human_ms},
      {"tpot p50", "tpot_ms.p50", .show = human_ms},
      {"p95", "tpot_ms.p95", .show = human_ms},
      {"total p50", "total_ms.p50", .show = human_ms},
      {"p95", "total_ms.p95", .show = human_ms},
      {"p99", "total_ms.p99", .show = human_ms}}},
    {"Where the time went (mean per call)",
     {{"app", "stages.app_ms", .show = human_ms},
      {"receive", "stages.receive_ms", .show = human_ms},
      {"prepare", "stages.prepare_ms", .show = human_ms},
      {"queue", "stages.queue_ms", .show = human_ms},
      {"retry", "stages.retry_ms", .show = human_ms},
      {"connect", "stages.connect_ms", .show = human_ms},
      {"model", "stages.model_ms", .show = human_ms},
      {"deliver", "stages.deliver_ms", .show = human_ms},
      {"total", "total_ms.mean", .show = human_ms}}},
    {"Tokens and cost",
     {{"mean in", "input_tokens.mean", .show = human_count},
      {"mean out", "output_tokens.mean", .show = human_count},
      {"trimmed", "trimmed_tokens", .show = human_count},
      {"out/s per user", "user_tokens_per_s", .show = human_rate},
      {"cost", "cost_usd", .show = human_usd},
      {"replayed", "replayed_usd", .show = human_usd},
      {"per success", "cost_per_success", .show = human_usd},
      {"wasted", "wasted_usd", .show = human_usd},
      {"cache saved", "saved_usd", .show = human_usd}}},
};

static const struct section feature_sections[] = {
    {"Outcomes",
     {{"runs", "runs", .show = human_count},
      {"finished", "finished", .show = human_count},
      {"calls each", "calls_per_run", .show = human_rate},
      {"in budget", "attainment", .show = human_share},
      {"failed", "error_rate", .show = human_share},
      {"hit a limit", "limited_rate", .show = human_share},
      {"correct", "accuracy", .show = human_share},
      {"burn", "burn_rate", .show = human_rate}}},
    {"What the user waited",
     {{"end to end p50", "end_to_end_ms.p50", .show = human_ms},
      {"p95", "end_to_end_ms.p95", .show = human_ms},
      {"p99", "end_to_end_ms.p99", .show = human_ms},
      {"first visible p50", "first_visible_ms.p50", .show = human_ms},
      {"p95", "first_visible_ms.p95", .show = human_ms}}},
    {"Where the time went (mean over the runs that had any)",
     {{"queue", "queue_ms.mean", .show = human_ms},
      {"model", "model_ms.mean", .show = human_ms},
      {"tool", "tool_ms.mean", .show = human_ms},
      {"retrieval", "retrieval_ms.mean", .show = human_ms},
      {"validation", "validation_ms.mean", .show = human_ms},
      {"persistence", "persistence_ms.mean", .show = human_ms},
      {"approval", "approval_ms.mean", .show = human_ms},
      {"other", "other_ms.mean", .show = human_ms},
      {"end to end", "end_to_end_ms.mean", .show = human_ms}}},
    {"Cost",
     {{"cost", "cost_usd", .show = human_usd},
      {"successes", "successes", .show = human_count},
      {"per success", "cost_per_success", .show = human_usd}}},
};

static double value_of(const struct figure *figure, enum view view,
                       const struct aggregate *aggregate, double seconds) {
    size_t part = 0;
    const struct column *column = column_in_view(view, span_of(figure->column), &part);
    INVARIANT(column);
    return column_value(column, part, aggregate, seconds);
}

/* A figure that no row has is left out. */
static bool is_shown(const struct figure *figure, const struct report *report) {
    double total = value_of(figure, report->query.view, &report->total, report->seconds);
    return isfinite(total) && (total > 0 || !figure->only_if_any);
}

static void add_labels(struct table *table, const struct report *report,
                       const struct report_row *row) {
    struct buf text = buf_with_limit(MIB);
    for (size_t i = 0; i < report->query.by_count; i++) {
        buf_clear(&text);
        report_add_label(&text, row, report->query.by[i]);
        table_span(table, text.len ? buf_span(&text) : SPAN("-"));
    }
    buf_free(&text);
}

static void add_figures(struct table *table, const struct figure *const *figures, enum view view,
                        const struct aggregate *aggregate, double seconds) {
    for (; *figures; figures++)
        table_cell(table, (*figures)->show(value_of(*figures, view, aggregate, seconds)).text);
}

static void add_section(struct buf *out, const struct section *section,
                        const struct report *report) {
    const struct figure *shown[COUNT(section->figures)] = {0};
    size_t count = 0;
    for (const struct figure *figure = section->figures; figure->title; figure++) {
        if (is_shown(figure, report))
            shown[count++] = figure;
    }
    if (count == 0)
        return;
    struct table table = table_new("");
    for (size_t i = 0; i < report->query.by_count; i++)
        table_column(&table, span_of(report->query.by[i]->name), ALIGN_NAME);
    for (size_t i = 0; i < count; i++)
        table_column(&table, span_of(shown[i]->title), ALIGN_RIGHT);
    for (const struct report_row *row = report->rows; row < report->rows + report->row_count;
         row++) {
        add_labels(&table, report, row);
        add_figures(&table, shown, report->query.view, row->aggregate, row->seconds);
    }
    if (report->row_count > 1) {
        for (size_t i = 0; i < report->query.by_count; i++)
            table_cell(&table, i ? "" : "(all)");
        add_figures(&table, shown, report->query.view, &report->total, report->seconds);
    }
    buf_printf(out, "\n%s\n", section->heading);
    table_finish(&table, out);
}

static void add_notes(struct buf *out, const double *sums, enum view view) {
    bool of_calls = view == VIEW_MODEL;
    double apart =
        of_calls ? sums[SUM_CALLS] - sums[SUM_OFFERED] : sums[SUM_RUNS] - sums[SUM_RUNS_OFFERED];
    double unpriced = sums[of_calls ? SUM_UNPRICED : SUM_RUN_UNPRICED_CALLS];
    double estimated = of_calls ? sums[SUM_COST_ESTIMATED] : 0;
    if (apart > 0 || unpriced > 0 || estimated > 0)
        buf_add_char(out, '\n');
    if (apart > 0)
        buf_printf(out,
                   "Counted apart from budgets and errors (callers' mistakes, quotas, early "
                   "cancels): %s.\n",
                   human_count(apart).text);
    if (of_calls && sums[SUM_REFUSED] > 0)
        buf_printf(out, "Refused: %s of them. `pacer report --by workflow,error_code` says why.\n",
                   human_count(sums[SUM_REFUSED]).text);
    if (estimated > 0)
        buf_printf(out, "Cost is an estimate for %s of %s calls.\n", human_count(estimated).text,
                   human_count(sums[SUM_CALLS]).text);
    if (unpriced > 0)
        buf_printf(
            out, "Cost leaves out %s of %s calls: the model has no `price`, or usage is unknown.\n",
            human_count(unpriced).text,
            human_count(sums[of_calls ? SUM_CALLS : SUM_RUN_CALLS]).text);
}

void summary_add(struct buf *out, const struct report *report) {
    const struct aggregate *total = &report->total;
    bool of_calls = report->query.view == VIEW_MODEL;
    double count = aggregate_count(total, report->query.view);
    buf_printf(out, "%s %s%s", human_count(count).text, of_calls ? "call" : "run",
               count == 1 ? "" : "s");
    buf_printf(out, " from %s to %s (rates over %s)\n",
               moment_format(of_calls ? total->first_us : total->runs_first_us).text,
               moment_format_with_zone(of_calls ? total->last_us : total->runs_last_us).text,
               human_us(report->seconds * 1e6).text);
    for (size_t i = 0; i < (of_calls ? COUNT(model_sections) : COUNT(feature_sections)); i++)
        add_section(out, &(of_calls ? model_sections : feature_sections)[i], report);
    add_notes(out, total->sums, report->query.view);
}
