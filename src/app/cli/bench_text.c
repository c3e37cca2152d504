/* What `pacer bench` shows people: the progress line, and a summary's tables. */
#include <math.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "app/bench/document.h"
#include "app/cli/bench.h"
#include "lib/base/human.h"
#include "lib/base/text.h"

enum { BAR_WIDTH = 12 };

static void add_live_timing(struct buf *line, const char *name, const struct histogram *h,
                            double per_us) {
    buf_printf(line, "  %s %s/%s", name, human_us(histogram_percentile(h, 0.5) / per_us).text,
               human_us(histogram_percentile(h, 0.95) / per_us).text);
}

void bench_show_progress(const struct run_progress *p) {
    struct buf line = buf_with_limit(KIB);
    int filled = (int)(p->done * BAR_WIDTH);
    buf_printf(&line, "[%.*s%*s] %s done, %s open", filled, "############", BAR_WIDTH - filled, "",
               human_count((double)p->ended).text, human_count((double)p->open).text);
    if (p->failed)
        buf_printf(&line, ", %s failed", human_count((double)p->failed).text);
    buf_add_text(&line, "  p50/p95");
    if (p->ttft_us.count) {
        add_live_timing(&line, "TTFT", &p->ttft_us, 1);
        add_live_timing(&line, "TPOT", &p->tpot_ns, 1e3);
    } else {
        add_live_timing(&line, "total", &p->total_us, 1);
    }
    buf_printf(&line, "  %s", human_us((double)p->elapsed_us).text);
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    /* A line that wrapped could not be drawn over. */
    fprintf(stderr, "\r%.*s\033[K", size.ws_col ? size.ws_col - 1 : TABLE_WIDTH, buf_text(&line));
    buf_free(&line);
}

void bench_clear_progress(void) {
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}

void bench_show_step(const json_t *step) {
    bench_clear_progress();
    fprintf(stderr, "load %s: %s of %s calls within budget, %s output tokens/s\n",
            human_rate(document_number_at(step, "load")).text,
            human_share(document_number_at(step, "attainment")).text,
            human_count(document_number_at(step, "offered")).text,
            human_rate(document_number_at(step, "output_tokens_per_s")).text);
}

static struct human human_s(double seconds) {
    return human_us(seconds * 1e6);
}

struct shown {
    const char *title, *path;
    struct human (*format)(double);
};

/* Without `figures`, adds the columns. */
static void add_figures(struct table *table, const json_t *figures, const struct shown *columns,
                        size_t count) {
    for (const struct shown *shown = columns; shown < columns + count; shown++)
        if (figures)
            table_cell(table, shown->format(document_number_at(figures, shown->path)).text);
        else
            table_column(table, span_of(shown->title), ALIGN_RIGHT);
}

static struct table tabulate_spreads(const json_t *figures) {
    static const char *const parts[] = {"p50", "p95", "p99", "mean"};
    static const struct shown rows[] = {
        {"TTFT", "ttft_ms", human_ms},
        {"First answer", "first_answer_ms", human_ms},
        {"TPOT", "tpot_ms", human_ms},
        {"ICL", "icl_ms", human_ms},
        {"ITL", "itl_ms", human_ms},
        {"Total", "total_ms", human_ms},
        {"Input tokens", "input_tokens", human_count},
        {"Output tokens", "output_tokens", human_count},
    };
    struct table table = table_new("~|p50|p95|p99|mean|n");
    for (const struct shown *row = rows; row < rows + COUNT(rows); row++) {
        const json_t *spread = json_object_get(figures, row->path);
        bool repeats_ttft = row == rows + 1 && json_equal(spread, document_at(figures, "ttft_ms"));
        if (repeats_ttft || document_number_at(spread, "n") == 0)
            continue;
        table_cell(&table, row->title);
        for (size_t i = 0; i < COUNT(parts); i++)
            table_cell(&table, row->format(document_number_at(spread, parts[i])).text);
        table_cell(&table, human_count(document_number_at(spread, "n")).text);
    }
    return table;
}

static struct table tabulate_outcome(const json_t *figures) {
    static const struct shown rows[] = {
        {"Offered", "offered", human_count},
        {"Completed", "completed", human_count},
        {"Attainment", "attainment", human_share},
        {"Duration", "duration_s", human_s},
        {"Goodput (calls/s)", "goodput", human_rate},
        {"Completed (calls/s)", "completed_rate", human_rate},
        {"Input tokens/s", "input_tokens_per_s", human_rate},
        {"Output tokens/s", "output_tokens_per_s", human_rate},
        {"Per user, after the first token", "user_tokens_per_s", human_rate},
        {"Per user, overall", "user_tokens_per_s_overall", human_rate},
        {"Cost", "cost_usd", human_usd},
        {"Cost per success", "cost_per_success", human_usd},
        {"Accuracy", "accuracy", human_share},
        {"Cost per correct answer", "cost_per_correct", human_usd},
    };
    struct table table = table_new("~");
    table_column(&table, SPAN(""), ALIGN_RIGHT);
    for (const struct shown *row = rows; row < rows + COUNT(rows); row++) {
        if (isnan(document_number_at(figures, row->path)))
            continue;
        table_cell(&table, row->title);
        add_figures(&table, figures, row, 1);
    }
    const char *code;
    json_t *count;
    json_object_foreach(json_object_get(figures, "errors"), code, count) {
        char title[96];
        snprintf(title, sizeof title, "Failed: %s", code);
        table_cell(&table, title);
        table_cell(&table, human_count(json_number_value(count)).text);
    }
    return table;
}

static struct table tabulate_groups(json_t *groups) {
    static const struct shown columns[] = {
        {"Offered", "offered", human_count},
        {"Completed", "completed", human_count},
        {"Attainment", "attainment", human_share},
        {"Goodput", "goodput", human_rate},
        {"Tokens out", "output_tokens_served", human_count},
        {"Started", "started_s", human_s},
        {"Finished", "finished_s", human_s},
    };
    const char *name;
    json_t *figures;
    struct table table = table_new("~");
    add_figures(&table, NULL, columns, COUNT(columns));
    json_object_foreach(groups, name, figures) {
        table_cell(&table, name);
        add_figures(&table, figures, columns, COUNT(columns));
    }
    return table;
}

static struct table tabulate_sweep(const json_t *sweep) {
    bool by_rate = strcmp(document_text_at(sweep, "by"), "rate") == 0;
    const struct shown columns[] = {
        {by_rate ? "Rate" : "Open", "load", by_rate ? human_rate : human_count},
        {"Calls", "offered", human_count},
        {"Attainment", "attainment", human_share},
        {"Goodput", "goodput", human_rate},
        {"TTFT p95", "ttft_ms.p95", human_ms},
        {"TPOT p95", "tpot_ms.p95", human_ms},
        {"Tokens/s", "output_tokens_per_s", human_rate},
        {"Per user", "user_tokens_per_s", human_rate},
    };
    const json_t *steps = json_object_get(sweep, "steps");
    struct table table = table_new("");
    add_figures(&table, NULL, columns, COUNT(columns));
    table_column(&table, SPAN(""), ALIGN_RIGHT);
    table.aligns[0] = ALIGN_NAME;
    for (size_t row = 0; row < json_array_size(steps); row++) {
        const json_t *step = json_array_get(steps, row);
        add_figures(&table, step, columns, COUNT(columns));
        table_cell(&table, json_is_true(json_object_get(step, "interrupted"))   ? "interrupted"
                           : json_is_true(json_object_get(step, "fell_behind")) ? "generator behind"
                                                                                : "");
    }
    return table;
}

void bench_tabulate(struct buf *out, table_writer *write, const json_t *summary) {
    json_t *groups = json_object_get(summary, "groups"), *sweep = json_object_get(summary, "sweep");
    char heading[64] = "All calls";
    if (sweep) {
        write(out, "Sweep", tabulate_sweep(sweep));
        const json_t *shown = json_array_get(json_object_get(sweep, "steps"),
                                             (size_t)document_number_at(sweep, "shown_step"));
        snprintf(heading, sizeof heading, "At a %s of %.4g", document_text_at(sweep, "by"),
                 document_number_at(shown, "load"));
    }
    if (json_object_size(groups) > 1) {
        const char *name;
        json_t *figures;
        json_object_foreach(groups, name, figures)
            write(out, name, tabulate_spreads(figures));
        write(out, "Groups", tabulate_groups(groups));
    }
    write(out, sweep || json_object_size(groups) > 1 ? heading : NULL, tabulate_spreads(summary));
    write(out, NULL, tabulate_outcome(summary));
}

void bench_add_sweep_verdict(struct buf *out, const json_t *summary) {
    const json_t *sweep = json_object_get(summary, "sweep");
    if (!json_is_number(json_object_get(sweep, "best")))
        return;
    buf_printf(out, "The highest %s that kept %g%% of calls within budget: %.4g%s.\n",
               document_text_at(sweep, "by"), document_number_at(sweep, "attainment") * 100,
               document_number_at(sweep, "best"),
               json_is_number(json_object_get(sweep, "broke_at")) ? ""
                                                                  : " (no higher one was tried)");
}

static void add_table(struct buf *out, const char *heading, struct table table) {
    buf_add_text(out, out->len ? "\n" : "");
    text_add_printable(out, span_of(heading));
    buf_add_text(out, heading ? "\n" : "");
    table_finish(&table, out);
}

void bench_add_text(struct buf *out, const json_t *summary) {
    bench_tabulate(out, add_table, summary);
    if (json_is_number(document_at(summary, "sweep.best")))
        buf_add_char(out, '\n');
    bench_add_sweep_verdict(out, summary);
}
