/* What `pacer bench` shows people: the progress line, and a summary's tables. */
#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "app/bench/document.h"
#include "app/cli/bench.h"
#include "app/cli/table.h"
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

static struct human human_ms(double ms) {
    return human_us(ms * 1e3);
}

static struct human human_s(double seconds) {
    return human_us(seconds * 1e6);
}

struct shown {
    const char *title, *path;
    struct human (*format)(double);
};

static void add_figure(struct bench_tables *t, const json_t *figures, const struct shown *shown) {
    t->cell(t, shown->format(document_number_at(figures, shown->path)).text);
}

static void tabulate_spreads(struct bench_tables *t, const char *heading, const json_t *figures) {
    static const char *const titles[] = {"", "p50", "p95", "p99", "mean", "n"};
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
    t->begin(t, heading, COUNT(titles));
    for (size_t i = 0; i < COUNT(titles); i++)
        t->cell(t, titles[i]);
    for (const struct shown *row = rows; row < rows + COUNT(rows); row++) {
        const json_t *spread = json_object_get(figures, row->path);
        bool repeats_ttft = row == rows + 1 && json_equal(spread, document_at(figures, "ttft_ms"));
        if (repeats_ttft || document_number_at(spread, "n") == 0)
            continue;
        t->cell(t, row->title);
        for (size_t i = 1; i < COUNT(titles) - 1; i++)
            t->cell(t, row->format(document_number_at(spread, titles[i])).text);
        t->cell(t, human_count(document_number_at(spread, "n")).text);
    }
    t->end(t);
}

static void tabulate_outcome(struct bench_tables *t, const json_t *figures) {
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
    t->begin(t, NULL, 2);
    t->cell(t, "");
    t->cell(t, "");
    for (const struct shown *row = rows; row < rows + COUNT(rows); row++) {
        if (isnan(document_number_at(figures, row->path)))
            continue;
        t->cell(t, row->title);
        add_figure(t, figures, row);
    }
    const char *code;
    json_t *count;
    json_object_foreach(json_object_get(figures, "errors"), code, count) {
        char title[96];
        snprintf(title, sizeof title, "Failed: %s", code);
        t->cell(t, title);
        t->cell(t, human_count(json_number_value(count)).text);
    }
    t->end(t);
}

static void tabulate_groups(struct bench_tables *t, json_t *groups) {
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
    json_object_foreach(groups, name, figures) {
        tabulate_spreads(t, name, figures);
    }
    t->begin(t, "Groups", 1 + COUNT(columns));
    t->cell(t, "");
    for (size_t i = 0; i < COUNT(columns); i++)
        t->cell(t, columns[i].title);
    json_object_foreach(groups, name, figures) {
        t->cell(t, name);
        for (size_t i = 0; i < COUNT(columns); i++)
            add_figure(t, figures, &columns[i]);
    }
    t->end(t);
}

static void tabulate_sweep(struct bench_tables *t, const json_t *sweep) {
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
    t->begin(t, "Sweep", COUNT(columns) + 1);
    for (size_t i = 0; i < COUNT(columns); i++)
        t->cell(t, columns[i].title);
    t->cell(t, "");
    for (size_t row = 0; row < json_array_size(steps); row++) {
        const json_t *step = json_array_get(steps, row);
        for (size_t i = 0; i < COUNT(columns); i++)
            add_figure(t, step, &columns[i]);
        t->cell(t, json_is_true(json_object_get(step, "interrupted"))   ? "interrupted"
                   : json_is_true(json_object_get(step, "fell_behind")) ? "generator behind"
                                                                        : "");
    }
    t->end(t);
}

void bench_tabulate(struct bench_tables *t, const json_t *summary) {
    json_t *groups = json_object_get(summary, "groups"), *sweep = json_object_get(summary, "sweep");
    char heading[64] = "All calls";
    if (sweep) {
        tabulate_sweep(t, sweep);
        const json_t *shown = json_array_get(json_object_get(sweep, "steps"),
                                             (size_t)document_number_at(sweep, "shown_step"));
        snprintf(heading, sizeof heading, "At a %s of %.4g", document_text_at(sweep, "by"),
                 document_number_at(shown, "load"));
    }
    if (json_object_size(groups) > 1)
        tabulate_groups(t, groups);
    tabulate_spreads(t, sweep || json_object_size(groups) > 1 ? heading : NULL, summary);
    tabulate_outcome(t, summary);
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

struct text_tables {
    struct bench_tables tables;
    struct buf *out;
    struct table table;
    size_t columns;
};

static void begin_table(struct bench_tables *tables, const char *heading, size_t columns) {
    struct text_tables *t = CONTAINER_OF(tables, struct text_tables, tables);
    if (t->out->len)
        buf_add_char(t->out, '\n');
    if (heading) {
        text_add_printable(t->out, span_of(heading));
        buf_add_char(t->out, '\n');
    }
    t->table = table_new();
    t->columns = columns;
}

static void add_cell(struct bench_tables *tables, const char *text) {
    struct text_tables *t = CONTAINER_OF(tables, struct text_tables, tables);
    if (t->table.column_count < t->columns)
        table_column(&t->table, text, t->table.column_count ? ALIGN_RIGHT : ALIGN_NAME);
    else
        table_cell(&t->table, text);
}

static void end_table(struct bench_tables *tables) {
    struct text_tables *t = CONTAINER_OF(tables, struct text_tables, tables);
    table_finish(&t->table, t->out);
}

void bench_add_text(struct buf *out, const json_t *summary) {
    struct text_tables tables = {{begin_table, add_cell, end_table}, .out = out};
    bench_tabulate(&tables.tables, summary);
    if (json_is_number(document_at(summary, "sweep.best")))
        buf_add_char(out, '\n');
    bench_add_sweep_verdict(out, summary);
}
