/* bench.h: the parts of `pacer bench`. Main thread. Parsed text borrows argv. */
#pragma once
#include "app/bench/settings.h"
#include "app/bench/study.h"
#include "app/cli/source.h"
#include "app/cli/table.h"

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

/* Both end the process if the flags, or the files that they name, are wrong. */
void bench_parse_flags(int argc, char **argv, struct bench_flags *flags);
void bench_build_plan(struct bench_flags *flags, struct bench_plan *plan);

/* Draws a line on stderr, which the next replaces. */
void bench_show_progress(const struct run_progress *progress);
void bench_clear_progress(void);
void bench_show_step(const json_t *step);

/* Adds a table, which it frees, for a terminal or as HTML. `heading` may be NULL. */
typedef void table_writer(struct buf *out, const char *heading, struct table table);
void bench_tabulate(struct buf *out, table_writer *write, const json_t *summary);
/* A sentence on what a sweep found. */
void bench_add_sweep_verdict(struct buf *out, const json_t *summary);
void bench_add_text(struct buf *out, const json_t *summary);
/* One page that needs no other file and runs no script. */
void bench_add_html(struct buf *out, const struct study *study);
