#include "features/reports/series.h"

#include <inttypes.h>
#include <math.h>

#include "core/trace/form.h"
#include "lib/base/clock.h"
#include "services/store/retention.h"
#include "services/store/rollups.h"

enum { USUAL_POINTS = 100, FINE_STEP_CALLS_MAX = 200000 };
enum { BINS_PER_DECADE = 10, BINS_MAX = 19 * BINS_PER_DECADE };
#define US_PER_S INT64_C(1000000)

bool series_parse_columns(struct series_query *query, struct span list, struct error *error) {
    query->figure_count = 0;
    do {
        struct span name = span_trim(span_cut(&list, ','));
        if (query->figure_count == SERIES_FIGURES_MAX)
            return FAIL(error, "at most %d columns fit", SERIES_FIGURES_MAX);
        struct report_figure *figure = &query->figures[query->figure_count++];
        if (!report_parse_figure(query->report.view, name, figure, error))
            return false;
        query->report.columns |= column_bit(figure->column);
    } while (list.len);
    return true;
}

/* Without the future, or the time before the first call that was ever stored. */
static struct period part_with_data(struct database *db, struct period period) {
    period.to_us = MIN(period.to_us, clock_unix_us());
    int64_t first_us = rollups_oldest_us(db, RESOLUTION_HOUR), trace_us = traces_oldest_us(db);
    if (retention_removed(db, RESOLUTION_TRACE).to_us == 0)
        first_us = trace_us;
    else if (trace_us != NONE)
        first_us = tighter_limit(first_us, trace_us);
    first_us = first_us == NONE ? period.to_us : first_us;
    period.from_us = MAX(period.from_us, MIN(first_us, period.to_us - US_PER_MINUTE));
    return period;
}

static bool has_many_calls(struct database *db, struct period period) {
    struct report_query whole_minutes = {
        .period = {period.from_us / US_PER_MINUTE * US_PER_MINUTE,
                   (period.to_us / US_PER_MINUTE + 1) * US_PER_MINUTE},
        .columns = column_bit(column_whole(VIEW_MODEL, SPAN("calls")))};
    struct report report;
    report_build(&report, db, &whole_minutes);
    bool many = report.total.sums[SUM_CALLS] > FINE_STEP_CALLS_MAX;
    report_free(&report);
    return many;
}

/* Finer steps need finer data, which may be gone, or be too much to read. */
static int64_t finest_step_us(struct database *db, const struct filters *filters,
                              struct period period) {
    int64_t length_us = period.to_us - period.from_us;
    bool lacks_traces = period.from_us < retention_removed(db, RESOLUTION_TRACE).to_us;
    if ((lacks_traces && period.from_us < retention_removed(db, RESOLUTION_MINUTE).to_us) ||
        (filters_need_traces(filters) && length_us > US_PER_DAY / 2))
        return US_PER_HOUR;
    if (lacks_traces || length_us > USUAL_POINTS * US_PER_MINUTE / 2 || has_many_calls(db, period))
        return US_PER_MINUTE;
    return US_PER_S;
}

static int64_t choose_step_us(struct database *db, const struct filters *filters,
                              struct period period) {
    static const int seconds[] = {1,   2,   5,    10,   15,   30,    60,    120,  300,
                                  600, 900, 1800, 3600, 7200, 10800, 21600, 43200};
    int64_t least_us =
        MAX((period.to_us - period.from_us) / USUAL_POINTS, finest_step_us(db, filters, period));
    for (size_t i = 0; i < COUNT(seconds); i++) {
        if (seconds[i] * US_PER_S >= least_us)
            return seconds[i] * US_PER_S;
    }
    return (least_us + US_PER_DAY - 1) / US_PER_DAY * US_PER_DAY;
}

static void add_figures(struct buf *out, const struct series_query *query,
                        const struct aggregate *aggregate, double seconds) {
    for (size_t i = 0; i < query->figure_count; i++) {
        const struct column *column = query->figures[i].column;
        size_t part = query->figures[i].part;
        bool has_parts = column_part_count(column) > 0;
        buf_printf(out, "%s\"%s%s%s\":", i ? "," : "", column->name, has_parts ? "." : "",
                   has_parts ? column_part_name(column, part) : "");
        form_add_decimal(out, column_value(column, part, aggregate, seconds), column->decimals);
    }
}

static void add_rows(struct buf *out, const struct series_query *query, const struct report *report,
                     double seconds) {
    buf_add_text(out, ",\"rows\":[");
    for (size_t row = 0; row < report->row_count; row++) {
        buf_add_text(out, row ? ",{" : "{");
        for (size_t i = 0; i < query->report.by_count; i++) {
            buf_printf(out, "\"%s\":", query->report.by[i]->name);
            report_add_label_json(out, &report->rows[row], query->report.by[i]);
            buf_add_char(out, ',');
        }
        add_figures(out, query, report->rows[row].aggregate, seconds);
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
}

static void add_point(struct buf *out, const struct report_source *source,
                      const struct series_query *query, struct period step, int64_t data_to_us) {
    /* The step in progress is read to its end, which the rollups can answer. */
    struct report_query part = query->report;
    part.period.from_us = MAX(part.period.from_us, step.from_us);
    part.period.to_us = MIN(part.period.to_us, step.to_us);
    double seconds = (double)(MIN(part.period.to_us, data_to_us) - part.period.from_us) / 1e6;
    struct report report;
    report_build_from(&report, source, &part);
    char time[CLOCK_TEXT_SIZE];
    clock_format(step.from_us, time);
    buf_printf(out, "{\"time\":\"%s\",\"partial\":%s,\"total\":{", time,
               report.missing_us ? "true" : "false");
    add_figures(out, query, &report.total, seconds);
    buf_add_char(out, '}');
    if (part.by_count)
        add_rows(out, query, &report, seconds);
    buf_add_char(out, '}');
    report_free(&report);
}

bool series_add_json(struct buf *out, struct database *db, const struct series_query *query,
                     struct error *error) {
    struct period period = part_with_data(db, query->report.period);
    int64_t step_us = query->step_us;
    if (step_us == NONE)
        step_us = choose_step_us(db, &query->report.filters, period);
    int64_t first_us = period.from_us / step_us * step_us;
    if (period.to_us - first_us > SERIES_POINTS_MAX * (double)step_us)
        return FAIL(error, "that step gives over %d points; choose a longer one",
                    SERIES_POINTS_MAX);
    buf_printf(out, "{\"metrics_version\":%d,\"step_s\":%" PRId64 ",\"points\":[", METRICS_VERSION,
               step_us / US_PER_S);
    struct report_source source = report_source_of(db);
    for (int64_t at_us = first_us;
         MAX(at_us, period.from_us) < period.to_us && !db->failed && !out->failed;
         at_us += step_us) {
        buf_add_text(out, at_us == first_us ? "\n" : ",\n");
        add_point(out, &source, query, (struct period){at_us, at_us + step_us}, period.to_us);
    }
    buf_add_text(out, "]}\n");
    return true;
}

/* Round numbers about a quarter apart, from the last below the values to the first above them. */
static size_t choose_bounds(const struct histogram *spread, int64_t bounds[BINS_MAX]) {
    static const int hundredths[BINS_PER_DECADE] = {100, 125, 160, 200, 250,
                                                    320, 400, 500, 640, 800};
    size_t count = 1;
    bounds[0] = 0;
    for (size_t i = 0; i < BINS_MAX - 1 && (count < 2 || bounds[count - 1] < spread->max); i++) {
        size_t decade = i / BINS_PER_DECADE;
        int64_t bound = llround(hundredths[i % BINS_PER_DECADE] * pow(10, (double)decade - 2));
        if (bound < spread->min)
            bounds[0] = bound;
        else if (bound > bounds[count - 1])
            bounds[count++] = bound;
    }
    return count;
}

void series_add_distribution(struct buf *out, const struct report *report,
                             const struct column *column) {
    const struct histogram *spread = &report->total.spreads[column->of];
    buf_printf(out, "{\"metrics_version\":%d,\"column\":\"%s\"", METRICS_VERSION, column->name);
    for (size_t part = 0; part < column_part_count(column); part++) {
        buf_printf(out, ",\"%s\":", column_part_name(column, part));
        form_add_decimal(out, column_value(column, part, &report->total, 0), column->decimals);
    }
    int64_t bounds[BINS_MAX], counts[BINS_MAX] = {0};
    size_t bins = spread->count ? choose_bounds(spread, bounds) - 1 : 0;
    if (bins)
        histogram_split(spread, bounds + 1, bins - 1, counts);
    buf_add_text(out, ",\"bins\":[");
    for (size_t i = 0; i < bins; i++) {
        buf_add_text(out, i ? ",{\"from\":" : "{\"from\":");
        form_add_decimal(out, (double)bounds[i] * column->factor, column->decimals);
        buf_add_text(out, ",\"to\":");
        form_add_decimal(out, (double)bounds[i + 1] * column->factor, column->decimals);
        buf_printf(out, ",\"count\":%" PRId64 "}", counts[i]);
    }
    buf_add_text(out, "]}\n");
}
