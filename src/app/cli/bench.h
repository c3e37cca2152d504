/* bench.h: the parts of `pacer bench`. Main thread. Parsed text borrows argv. */
#pragma once
#include "app/bench/settings.h"
#include "app/bench/study.h"
#include "app/cli/source.h"

struct bench_flags {
    const char *url, *ca_file, *scenario, *out, *html, *sweep_attainment;
    int64_t seed;
    struct flag_list labels;
    bool recorded;
    struct source source;
    struct study_options study;
    struct flag_list values[SETTING_ROWS]; /* of the settings that take one */
    bool switches[SETTING_ROWS];
};

/* False when the command should end with `*status`. */
MUST_USE bool bench_parse_flags(int argc, char **argv, struct bench_flags *flags, int *status);
/* Returns the exit status, having printed any error. */
int bench_build_plan(struct bench_flags *flags, struct bench_plan *plan);

/* Draws a line on stderr, which the next replaces. */
void bench_show_progress(const struct run_progress *progress);
void bench_clear_progress(void);
void bench_show_step(const json_t *step);

/* Rows of text, the first of which has the titles, for a terminal or for HTML. */
struct bench_tables {
    void (*begin)(struct bench_tables *tables, const char *heading, size_t columns);
    void (*cell)(struct bench_tables *tables, const char *text);
    void (*end)(struct bench_tables *tables);
};
void bench_tabulate(struct bench_tables *tables, const json_t *summary);
/* A sentence on what a sweep found. */
void bench_add_sweep_verdict(struct buf *out, const json_t *summary);
void bench_add_text(struct buf *out, const json_t *summary);
/* One page that needs no other file and runs no script. */
void bench_add_html(struct buf *out, const struct study *study);
