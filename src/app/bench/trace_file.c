#include "app/bench/trace_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "app/bench/rows.h"
#include "lib/base/moment.h"
#include "lib/base/text.h"

enum { COLUMN_TIME, COLUMN_INPUT, COLUMN_OUTPUT, COLUMN_BLOCKS, COLUMN_CHAT, COLUMN_COUNT };
enum { NAMED_AS_MOONCAKE, NAMED_AS_BURSTGPT }; /* the first two names of the input column */
static const char *const columns[COLUMN_COUNT] = {
    "timestamp",
    "inputlength|requesttokens|contexttokens|inputtokens|prompttokens",
    "outputlength|responsetokens|generatedtokens|outputtokens|completiontokens",
    "hashids",
    "chatid",
};
static const struct row_layout layout = {
    columns, COLUMN_COUNT, 1U << COLUMN_INPUT,
    "timestamp, input_length and output_length, or the names of the Azure or BurstGPT traces"};

#define US_PER_S INT64_C(1000000)
enum { TICKS_MIN = 5 }; /* fewer distinct times than this are bursts, and no coarse clock */

struct reading {
    struct bench_plan *plan;
    struct bench_group *group;
    const char *path;
    struct rows rows;
    struct error *error;
    int64_t first_us, last_us; /* of the whole file */
    int64_t from_us, to_us;    /* the window, after `first_us` */
    size_t wanted;
    int64_t row_count, empty_count;
    int has_dates, assumed_unit;
};

/* A date with its time to the second, in the spellings that logs and spreadsheets have too. */
static bool parse_date(struct span text, int64_t *us) {
    enum { DATE_END = 10, SECONDS_AT = 17 };
    char plain[64];
    size_t len = 0;
    if (text.len <= SECONDS_AT || text.len > sizeof plain || text.at[SECONDS_AT - 1] != ':')
        return false;
    text.len -= span_ends(text, "UTC") ? strlen("UTC") : 0;
    for (size_t i = 0; i < text.len; i++)
        if (text.at[i] != ' ' || i <= SECONDS_AT)
            plain[len++] = text.at[i] == '/' && i < DATE_END ? '-'
                           : text.at[i] == ','               ? '.'
                                                             : text.at[i];
    return moment_parse((struct span){plain, len}, 0, us);
}

/* Mooncake counts whole milliseconds. Others use its names for seconds, with fractions. */
static int unit_of_layout(const struct rows *rows, double time) {
    int name = rows->cells[COLUMN_INPUT].name;
    if (name == NAMED_AS_BURSTGPT || rows->cells[COLUMN_CHAT].name != NONE)
        return UNIT_S;
    return name == NAMED_AS_MOONCAKE && time == floor(time) ? UNIT_MS : NONE;
}

static bool read_time(struct reading *r, int64_t *us) {
    static const double us_per_unit[] = {1e6, 1e3, 1, 1e-3};
    struct span text = span_trim(r->rows.cells[COLUMN_TIME].text);
    if (!text.len)
        return ROWS_FAIL(&r->rows, r->error, "the timestamp is missing");
    double time = 0;
    bool is_date = parse_date(text, us);
    if (!is_date && !rows_number(&r->rows, text, &time))
        return ROWS_FAIL(&r->rows, r->error,
                         "the timestamp \"%.*s\" is neither a number nor a time such as "
                         "2026-03-01 09:00:00.250",
                         SPAN_ARG(text_clip(text, 40)));
    if (r->has_dates != NONE && r->has_dates != is_date)
        return ROWS_FAIL(&r->rows, r->error, "the timestamps mix dates and numbers");
    r->has_dates = is_date;
    if (is_date)
        return true;
    int unit = r->group->trace_unit;
    if (unit == NONE && (unit = r->assumed_unit = unit_of_layout(&r->rows, time)) == NONE)
        return ROWS_FAIL(&r->rows, r->error,
                         "the unit of the timestamps is not clear; give --trace-unit s or ms");
    time *= us_per_unit[unit];
    *us = fabs(time) < 1e18 ? llround(time) : 0;
    return fabs(time) < 1e18 ||
           ROWS_FAIL(&r->rows, r->error, "the timestamp is too large; check --trace-unit");
}

static bool read_shape(struct reading *r, struct shape *shape) {
    const struct bench_group *g = r->group;
    bool needs_time = g->is_replay || g->trace_from_ms != NONE || g->trace_to_ms != NONE;
    *shape = SHAPE_UNSET;
    shape->line = r->rows.line;
    return rows_tokens(&r->rows, COLUMN_INPUT, "the input length", &shape->input_tokens,
                       r->error) &&
           rows_tokens(&r->rows, COLUMN_OUTPUT, "the output length", &shape->output_tokens,
                       r->error) &&
           (!needs_time || read_time(r, &shape->at_us));
}

static bool read_blocks(struct reading *r, struct shape *shape) {
    const struct jnode *ids = r->rows.cells[COLUMN_BLOCKS].json;
    if (!jnode_has_type(ids, J_ARRAY))
        return ROWS_FAIL(&r->rows, r->error, "trace_block_tokens needs a JSON list of hash_ids");
    uint64_t *blocks = arena_array(&r->plan->memory, jnode_length(ids) + 1, sizeof *blocks);
    if (!blocks)
        return ROWS_FAIL(&r->rows, r->error, "out of memory");
    JNODE_EACH(id, ids)
        blocks[shape->block_count++] = span_hash(jnode_raw(id));
    shape->blocks = blocks;
    return true;
}

static bool survey(struct reading *r, struct shape *shape) {
    r->first_us = r->row_count ? MIN(r->first_us, shape->at_us) : shape->at_us;
    r->last_us = r->row_count ? MAX(r->last_us, shape->at_us) : shape->at_us;
    r->row_count++;
    return true;
}

static int by_time(const void *one, const void *other) {
    const struct shape *a = one, *b = other;
    return a->at_us != b->at_us ? COMPARE(a->at_us, b->at_us) : COMPARE(a->line, b->line);
}

/* Keeps the earliest that are wanted, and narrows the window to them. */
static void prune(struct reading *r) {
    struct shapes *shapes = &r->group->shapes;
    qsort(shapes->items, shapes->count, sizeof *shapes->items, by_time);
    if (shapes->count <= r->wanted)
        return;
    shapes->count = r->wanted;
    r->to_us = r->from_us + shapes->items[r->wanted - 1].at_us;
}

static bool keep(struct reading *r, struct shape *shape) {
    int64_t at_us = shape->at_us - r->first_us;
    if (at_us < r->from_us || at_us >= r->to_us)
        return true;
    if (shape->input_tokens == 0 || shape->output_tokens == 0) {
        r->empty_count++;
        return true;
    }
    shape->at_us = at_us - r->from_us;
    if (r->group->trace_block_tokens != NONE && !read_blocks(r, shape))
        return false;
    if (r->group->shapes.count == MIN(2 * r->wanted, BENCH_CALLS_MAX))
        prune(r);
    return shapes_add(&r->group->shapes, *shape, r->error) ||
           ROWS_FAIL(&r->rows, r->error, "%s", r->error->message);
}

static bool each_row(struct reading *r, bool (*take)(struct reading *, struct shape *)) {
    enum read_result result = READ_FAILED;
    struct shape shape;
    if (rows_open(&r->rows, r->path, &layout, r->error))
        while ((result = rows_next(&r->rows, r->error)) == READ_ONE && read_shape(r, &shape) &&
               take(r, &shape))
            continue;
    rows_close(&r->rows);
    return result == READ_END;
}

/* The step of a clock so coarse that most calls share a time with another, or else 0. */
static int64_t coarse_tick_us(const struct shapes *shapes) {
    int64_t tick_us = INT64_MAX;
    size_t ticks = 1;
    for (size_t i = 1; i < shapes->count; i++) {
        int64_t gap_us = shapes->items[i].at_us - shapes->items[i - 1].at_us;
        ticks += gap_us > 0;
        tick_us = gap_us > 0 ? MIN(tick_us, gap_us) : tick_us;
    }
    return ticks >= TICKS_MIN && ticks * 2 <= shapes->count && tick_us >= US_PER_S / 2 ? tick_us
                                                                                       : 0;
}

static void spread_ticks(struct reading *r) {
    struct shapes *shapes = &r->group->shapes;
    int64_t tick_us = coarse_tick_us(shapes);
    if (!tick_us)
        return;
    for (size_t first = 0, end; first < shapes->count; first = end) {
        for (end = first; end < shapes->count; end++)
            if (shapes->items[end].at_us != shapes->items[first].at_us)
                break;
        for (size_t i = first + 1; i < end; i++)
            shapes->items[i].at_us += tick_us / (int64_t)(end - first) * (int64_t)(i - first);
    }
    plan_note(r->plan,
              "%s has a clock that steps by %.3gs, so the calls of each step were spread "
              "over it; --trace-literal sends them together",
              basename(r->path), (double)tick_us / 1e6);
}

static void choose_window(struct reading *r) {
    const struct bench_group *g = r->group;
    r->from_us = MAX(g->trace_from_ms, 0) * 1000;
    r->to_us = g->trace_to_ms == NONE ? INT64_MAX : g->trace_to_ms * 1000;
    r->wanted = BENCH_CALLS_MAX;
    if (g->num_prompts != NONE && !g->warmup.ms)
        r->wanted = (size_t)MIN(g->num_prompts + g->warmup.calls, BENCH_CALLS_MAX);
    else if (!g->is_replay) /* lengths are used round and round, so a part of a huge file will do */
        r->wanted = BENCH_CALLS_MAX / 2;
    if (g->is_replay && g->duration_ms != NONE && !g->warmup.calls) {
        double length_us = (double)(g->duration_ms + g->warmup.ms) * 1000 * group_speed(g);
        r->to_us = MIN(r->to_us, r->from_us + (int64_t)fmin(length_us, 1e18));
    }
}

bool trace_file_load(struct bench_plan *plan, struct bench_group *group, struct error *error) {
    struct reading r = {.plan = plan,
                        .group = group,
                        .path = group->trace_file ? group->trace_file : group->lengths_file,
                        .error = error,
                        .has_dates = NONE,
                        .assumed_unit = NONE};
    choose_window(&r);
    if (!each_row(&r, survey) || !each_row(&r, keep))
        return false;
    if (group->shapes.count == 0)
        return FAIL(error,
                    "%s has no call to send in that window: its %" PRId64 " rows cover %.15gs",
                    r.path, r.row_count, (double)(r.last_us - r.first_us) / 1e6);
    prune(&r);
    if (r.assumed_unit != NONE)
        plan_note(plan, "the timestamps of %s were read as %s; --trace-unit changes that",
                  basename(r.path), r.assumed_unit == UNIT_S ? "seconds" : "milliseconds");
    if (r.empty_count)
        plan_note(plan, "%" PRId64 " rows of %s have no input or no output, and were left out",
                  r.empty_count, basename(r.path));
    if (group->is_replay && group->trace_literal != true)
        spread_ticks(&r);
    return true;
}
