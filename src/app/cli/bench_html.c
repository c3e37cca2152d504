/* The HTML report: tables, and charts in inline SVG. */
#include <math.h>
#include <stdlib.h>

#include "app/bench/document.h"
#include "app/cli/bench.h"
#include "lib/base/human.h"

enum { WIDTH = 440, HEIGHT = 250, LEFT = 62, RIGHT = 20, TOP = 12, BOTTOM = 42 };
enum { BINS = 40, SLICES = 20, POINTS_MAX = MAX((int)SWEEP_STEPS_MAX, (int)SLICES) };

static const char style[] =
    ":root{color-scheme:light dark;--ink:#2563c9;--line:#8884}"
    "@media(prefers-color-scheme:dark){:root{--ink:#7db1ff}}"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:58rem;margin:2rem auto;padding:0 1rem}"
    "h2{font-size:1.15rem;margin:2rem 0 .5rem}h1,h2,p,li,dd{overflow-wrap:anywhere}"
    ".wide{overflow-x:auto}table{border-collapse:collapse;margin-bottom:1rem}"
    "td,th{padding:.2rem .8rem;text-align:right;border-bottom:1px solid var(--line);"
    "font-variant-numeric:tabular-nums}td:first-child,th:first-child{text-align:left}"
    "th:empty{padding:0}"
    ".charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(22rem,100%),1fr));"
    "gap:1rem}figure{margin:0}figcaption,dt{font-weight:600}"
    "svg text{font-size:12px;fill:currentColor}svg line{stroke:var(--line)}"
    "rect,circle{fill:var(--ink)}polyline{fill:none;stroke:var(--ink);stroke-width:2}"
    "pre{overflow-x:auto}";

static void add_escaped(struct buf *out, const char *text) {
    for (; *text; text++) {
        if (strchr("&<>\"'", *text))
            buf_printf(out, "&#%d;", *text);
        else
            buf_add_char(out, *text);
    }
}

static void add_element(struct buf *out, const char *tag, const char *text) {
    buf_printf(out, "<%s>", tag);
    add_escaped(out, text);
    buf_printf(out, "</%s>", tag);
}

static void add_table(struct buf *out, const char *heading, struct table table) {
    if (heading)
        add_element(out, "h2", heading);
    buf_add_text(out, "<div class=wide><table>");
    struct span cells = buf_span(&table.cells);
    for (size_t i = 0; cells.len && !table.cells.failed; i++) {
        buf_add_text(out, i % table.column_count ? "" : "\n<tr>");
        add_element(out, i < table.column_count ? "th" : "td", span_cut(&cells, '\0').at);
    }
    buf_add_text(out, "</table></div>\n");
    buf_free(&table.cells);
}

/* From 0 to a round number. */
struct axis {
    const char *title;
    double step, end;
};

static struct axis axis_up_to(const char *title, double most) {
    most = most > 0 ? most : 1;
    double step = pow(10, floor(log10(most / 5)));
    step *= most <= 5 * step ? 1 : most <= 10 * step ? 2 : most <= 25 * step ? 5 : 10;
    return (struct axis){title, step, step * ceil(most / step)};
}

static double x_of(const struct axis *axis, double value) {
    return LEFT + value / axis->end * (WIDTH - LEFT - RIGHT);
}

static double y_of(const struct axis *axis, double value) {
    return HEIGHT - BOTTOM - value / axis->end * (HEIGHT - BOTTOM - TOP);
}

static void begin_chart(struct buf *out, const char *caption, struct axis x, struct axis y) {
    buf_printf(out,
               "<figure><figcaption>%s</figcaption>"
               "<svg viewBox='0 0 %d %d' role=img aria-label='%s'>",
               caption, WIDTH, HEIGHT, caption);
    for (int i = 0; i <= lround(y.end / y.step); i++) {
        double at = y_of(&y, i * y.step);
        buf_printf(out,
                   "<line x1='%d' x2='%d' y1='%.1f' y2='%.1f'/>"
                   "<text x='%d' y='%.1f' text-anchor='end'>%g</text>",
                   LEFT, WIDTH - RIGHT, at, at, LEFT - 6, at + 4, i * y.step);
    }
    for (int i = 0; i <= lround(x.end / x.step); i++)
        buf_printf(out, "<text x='%.1f' y='%d' text-anchor='middle'>%g</text>",
                   x_of(&x, i * x.step), HEIGHT - BOTTOM + 16, i * x.step);
    buf_printf(out,
               "<text x='%d' y='%d' text-anchor='middle'>%s</text>"
               "<text transform='translate(12 %d) rotate(-90)' text-anchor='middle'>%s</text>\n",
               (LEFT + WIDTH - RIGHT) / 2, HEIGHT - 6, x.title, (TOP + HEIGHT - BOTTOM) / 2,
               y.title);
}

static void add_histogram(struct buf *out, const char *caption, const struct sample *sample) {
    struct axis x = axis_up_to("ms", sample_percentile(sample, 1));
    double bins[BINS] = {0}, most = 0, width = x.end / BINS;
    for (size_t i = 0; i < sample->count; i++) {
        double *bin = &bins[MIN((size_t)(sample->values[i] / width), BINS - 1)];
        most = fmax(most, ++*bin);
    }
    struct axis y = axis_up_to("calls", fmax(most, 5));
    begin_chart(out, caption, x, y);
    for (size_t i = 0; i < BINS; i++) {
        double from = (double)i * width, height = fmax(y_of(&y, 0) - y_of(&y, bins[i]), 1);
        if (bins[i])
            buf_printf(out,
                       "<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f'>"
                       "<title>%g to %g ms: %.0f</title></rect>\n",
                       x_of(&x, from), y_of(&y, 0) - height, x_of(&x, width) - LEFT - 1, height,
                       from, from + width, bins[i]);
    }
    buf_add_text(out, "</svg></figure>\n");
}

static void add_distributions(struct buf *out, const char *name, const struct bench_result *result,
                              int group) {
    static const char *const captions[MEASURE_COUNT] = {[MEASURE_TTFT] = "Time to first token",
                                                        [MEASURE_TPOT] = "Time per output token",
                                                        [MEASURE_TOTAL] = "Total time"};
    buf_printf(out, "<h2>Distributions%s", *name ? ": " : "");
    add_escaped(out, name);
    buf_add_text(out, "</h2><div class=charts>\n");
    for (size_t i = 0; i < MEASURE_COUNT; i++) {
        if (!captions[i])
            continue;
        struct sample sample = result_sample(result, group, &measures[i]);
        if (sample.count)
            add_histogram(out, captions[i], &sample);
        free(sample.values);
    }
    buf_add_text(out, "</div>\n");
}

struct curve {
    struct point {
        double x, y, order;
    } points[POINTS_MAX];
    size_t count;
};

static void add_point(struct curve *curve, double x, double y, double order) {
    if (!isfinite(x) || !isfinite(y))
        return;
    size_t at = curve->count++;
    for (; at && curve->points[at - 1].order > order; at--)
        curve->points[at] = curve->points[at - 1];
    curve->points[at] = (struct point){x, y, order};
}

/* `order_name` says what the points are joined in order of. */
static void add_curve(struct buf *out, const char *caption, const char *y_title,
                      const struct curve *curve, const char *order_name, bool joined) {
    const struct point *end = curve->points + curve->count;
    struct point most = {0};
    for (const struct point *p = curve->points; p < end; p++)
        most = (struct point){fmax(most.x, p->x), fmax(most.y, p->y), 0};
    if (curve->count == 0)
        return;
    struct axis x = axis_up_to("output tokens/s", most.x), y = axis_up_to(y_title, most.y);
    begin_chart(out, caption, x, y);
    buf_add_text(out, "<polyline points='");
    for (const struct point *p = curve->points; joined && p < end; p++)
        buf_printf(out, "%.1f,%.1f ", x_of(&x, p->x), y_of(&y, p->y));
    buf_add_text(out, "'/>\n");
    for (const struct point *p = curve->points; p < end; p++)
        buf_printf(out,
                   "<circle cx='%.1f' cy='%.1f' r='4'>"
                   "<title>%s %.4g: %s tokens/s, %s %s</title></circle>\n",
                   x_of(&x, p->x), y_of(&y, p->y), order_name, p->order, human_rate(p->x).text,
                   human_rate(p->y).text, y_title);
    buf_add_text(out, "</svg></figure>\n");
}

static void add_sweep_curves(struct buf *out, const json_t *sweep) {
    static const char *const charts[][3] = {{"TTFT p95", "ttft_ms.p95", "ms"},
                                            {"TPOT p95", "tpot_ms.p95", "ms"},
                                            {"Total time p95", "total_ms.p95", "ms"},
                                            {"Speed per user", "user_tokens_per_s", "tokens/s"}};
    const json_t *steps = json_object_get(sweep, "steps");
    buf_add_text(out, "<p>Each point is one step of the sweep.</p><div class=charts>\n");
    for (size_t i = 0; i < COUNT(charts); i++) {
        struct curve curve = {0};
        for (size_t j = 0; j < json_array_size(steps); j++) {
            const json_t *step = json_array_get(steps, j);
            add_point(&curve, document_number_at(step, "output_tokens_per_s"),
                      document_number_at(step, charts[i][1]), document_number_at(step, "load"));
        }
        add_curve(out, charts[i][0], charts[i][2], &curve, document_text_at(sweep, "by"), true);
    }
}

/* A call's tokens are taken to come evenly, from its first to its end. */
static double tokens_within(const struct bench_record *r, double from_us, double to_us) {
    double end_us = (double)r->end_us;
    double length_us = fmax((double)(r->total_us - MAX(r->ttft_us, 0)), 1);
    double shared_us = fmin(end_us, to_us) - fmax(end_us - length_us, from_us);
    return (double)MAX(r->output_tokens, 0) * fmax(shared_us, 0) / length_us;
}

static struct curve curve_over_time(const struct bench_result *result, const struct measure *m) {
    struct curve curve = {0};
    struct sample sample = {malloc((result->count + 1) * sizeof *sample.values), 0};
    double slice_us = (double)result->wall_us / SLICES;
    for (int slice = 0; sample.values && slice < SLICES; slice++) {
        double from_us = slice * slice_us, to_us = from_us + slice_us, tokens = 0;
        sample.count = 0;
        for (const struct bench_record *r = result->records; r < result->records + result->count;
             r++) {
            tokens += tokens_within(r, from_us, to_us);
            if ((double)r->start_us >= from_us && (double)r->start_us < to_us &&
                !isnan(record_measure(r, m)))
                sample.values[sample.count++] = record_measure(r, m);
        }
        sample_sort(&sample);
        add_point(&curve, tokens / slice_us * 1e6, sample_percentile(&sample, 0.5), from_us / 1e6);
    }
    free(sample.values);
    return curve;
}

static void add_run_curves(struct buf *out, const struct bench_result *result) {
    buf_add_text(out, "<p>Each point is a twentieth of the run, with the calls that started in it. "
                      "<code>--sweep</code> draws the whole curve.</p><div class=charts>\n");
    struct curve curve = curve_over_time(result, &measures[MEASURE_TTFT]);
    add_curve(out, "Median TTFT", "ms", &curve, "second", false);
    curve = curve_over_time(result, &measures[MEASURE_TOTAL]);
    add_curve(out, "Median total time", "ms", &curve, "second", false);
}

static void add_opening(struct buf *out, const json_t *summary) {
    buf_printf(out,
               "<!doctype html>\n<html lang=en><meta charset=utf-8>"
               "<meta name=viewport content='width=device-width,initial-scale=1'>"
               "<title>pacer bench</title><style>%s</style>\n<h1>pacer bench</h1><p>",
               style);
    add_escaped(out, document_text_at(summary, "conditions.url"));
    buf_printf(out, ", %s</p><p><strong>", document_text_at(summary, "time"));
    bench_add_sweep_verdict(out, summary);
    buf_add_text(out, "</strong></p><ul>");
    const json_t *warnings = json_object_get(summary, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        add_element(out, "li", json_string_value(json_array_get(warnings, i)));
    buf_add_text(out, "</ul>\n");
}

static void add_closing(struct buf *out, const json_t *summary) {
    struct buf conditions = buf_with_limit(out->limit);
    document_write(&conditions, json_object_get(summary, "conditions"), 2);
    buf_add_text(out, "<h2>Conditions</h2>");
    add_element(out, "pre", buf_text(&conditions));
    buf_free(&conditions);
    buf_add_text(out, "\n<h2>Definitions</h2><dl>");
    const char *name;
    json_t *meaning;
    json_object_foreach(json_object_get(summary, "definitions"), name, meaning) {
        add_element(out, "dt", name);
        add_element(out, "dd", json_string_value(meaning));
    }
    buf_add_text(out, "</dl></html>\n");
}

void bench_add_html(struct buf *out, const struct study *study) {
    const struct bench_result *result = &study->results[study->chosen];
    const json_t *sweep = json_object_get(study->summary, "sweep");
    add_opening(out, study->summary);
    bench_tabulate(out, add_table, study->summary);
    buf_add_text(out, "<h2>Latency against throughput</h2>");
    if (sweep)
        add_sweep_curves(out, sweep);
    else if (result->count)
        add_run_curves(out, result);
    buf_add_text(out, sweep || result->count ? "</div>\n" : "");
    int group = 0;
    const char *name;
    json_t *figures;
    json_object_foreach(json_object_get(study->summary, "groups"), name, figures) {
        add_distributions(out, result->group_count > 1 ? name : "", result, group++);
    }
    add_closing(out, study->summary);
}
