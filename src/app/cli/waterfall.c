#include "app/cli/waterfall.h"

#include <math.h>
#include <stdlib.h>

#include "app/cli/table.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "lib/base/clock.h"
#include "lib/base/human.h"
#include "lib/base/moment.h"
#include "lib/base/text.h"
#include "services/runs/run_view.h"

enum { BAR_WIDTH = 60, RUN_BAR_WIDTH = 28, INDENT = 9 };
#define PHRASE_MAX (64 * KIB)

/* A title, then phrases with commas between, wrapped to the width of a table. */
struct line {
    struct buf *out;
    const char *title;
    size_t column; /* 0 until it has a phrase */
};

PRINTF_LIKE(2, 3) static void add_phrase(struct line *line, const char *format, ...) {
    struct buf phrase = buf_with_limit(PHRASE_MAX);
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&phrase, format, arguments);
    va_end(arguments);
    size_t width = text_width(buf_span(&phrase));
    if (line->column == 0 || line->column + 2 + width >= TABLE_WIDTH) {
        buf_printf(line->out, "%s%-*s", line->column ? ",\n" : "", INDENT,
                   line->column ? "" : line->title);
        line->column = INDENT;
    } else {
        buf_add_text(line->out, ", ");
        line->column += 2;
    }
    text_add_printable(line->out, buf_span(&phrase));
    line->column += width;
    line->out->failed |= phrase.failed;
    buf_free(&phrase);
}

static void end_line(struct line *line) {
    if (line->column)
        buf_add_char(line->out, '\n');
}

/* "name value" for each of the named fields that has a value. */
static void add_fields(struct line *line, const struct trace *trace, const char *names) {
    for (struct span rest = span_of(names); rest.len;) {
        const struct field *field = field_named(span_cut(&rest, ' '));
        struct buf value = buf_with_limit(PHRASE_MAX);
        if (form_add_plain(&value, field, trace) && value.len)
            add_phrase(line, "%s %s", field->name, buf_text(&value));
        buf_free(&value);
    }
}

static void add_line(struct buf *out, const char *title, const struct trace *trace,
                     const char *names) {
    struct line line = {out, title, 0};
    add_fields(&line, trace, names);
    end_line(&line);
}

static void add_outcome(struct buf *out, const struct trace *trace) {
    struct line line = {out, "outcome", 0};
    add_fields(&line, trace, "status http_status error_code failed_stage");
    add_phrase(&line, "%s",
               trace->within_budget       ? "within budget"
               : trace->excluded_from_slo ? "counted apart"
                                          : "not within budget");
    add_fields(&line, trace, "missed degraded");
    end_line(&line);
}

static int bar_position(double us, int64_t total_us, int width) {
    return (int)lround(fmin(fmax(us / fmax((double)total_us, 1), 0), 1) * width);
}

/* Adds the start, the length and the bar. A length of NONE marks a moment. */
static void add_stretch(struct table *table, double start_us, int64_t length_us, int64_t total_us,
                        int width) {
    int from = MIN(bar_position(start_us, total_us, width), width - 1);
    int to = MIN(from + bar_position((double)length_us, total_us, width), width);
    char bar[BAR_WIDTH * sizeof "█"], *at = bar;
    for (int i = 0; i < from; i++)
        *at++ = ' ';
    at = stpcpy(at, length_us == NONE ? "▲" : to > from ? "█" : "▏");
    for (int i = from + 1; i < to; i++)
        at = stpcpy(at, "█");
    table_cell(table, human_us(start_us).text);
    table_cell(table, length_us == NONE ? "" : human_us((double)length_us).text);
    table_cell(table, bar);
}

static void add_bar(struct table *table, const struct trace *trace, const char *name,
                    double start_us, int64_t length_us) {
    table_cell(table, name);
    add_stretch(table, start_us, length_us, trace->total_us, BAR_WIDTH);
}

static void add_stages(struct buf *out, const struct trace *trace) {
    struct table table = table_new("<stage|at|took|<");
    double start_us = 0;
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        if (trace->stage_us[stage] == NONE)
            continue;
        add_bar(&table, trace, stage_names[stage], start_us, trace->stage_us[stage]);
        start_us += (double)trace->stage_us[stage];
    }
    if (trace->ttft_us != NONE)
        add_bar(&table, trace, "first token", (double)trace->ttft_us, NONE);
    if (trace->first_answer_us != NONE && trace->first_answer_us != trace->ttft_us)
        add_bar(&table, trace, "first answer", (double)trace->first_answer_us, NONE);
    add_bar(&table, trace, "total", 0, trace->total_us);
    table_finish(&table, out);
}

static void add_attempts(struct buf *out, const struct trace *trace) {
    struct table table = table_new("<attempt|~model|~reason|~outcome|http|at|took|cost");
    for (size_t i = 0; i < trace->attempt_count; i++) {
        const struct trace_attempt *attempt = &trace->attempts[i];
        table_cell(&table, human_count((double)i + 1).text);
        table_span(&table, attempt->model);
        table_span(&table, attempt->reason);
        table_span(&table, attempt->outcome);
        table_cell(&table, human_count(attempt->http_status).text);
        table_cell(&table, human_us((double)attempt->start_us).text);
        table_cell(&table, human_us((double)attempt->duration_us).text);
        table_cell(&table, human_usd(attempt->cost_usd).text);
    }
    table_finish(&table, out);
}

static void add_time(struct line *line, double us, const char *meaning) {
    if (us >= 0)
        add_phrase(line, "%s %s", human_us(us).text, meaning);
}

static void add_count(struct line *line, int64_t count, int64_t least, const char *meaning) {
    if (count >= least)
        add_phrase(line, "%s %s", human_count((double)count).text, meaning);
}

static void add_pace(struct buf *out, const struct trace *trace) {
    struct line line = {out, "pace", 0};
    add_time(&line, (double)trace->model_ttft_us, "to the model's first token");
    add_time(&line, (double)trace->tpot_ns / 1000, "a token");
    add_count(&line, trace->chunks, 2, "chunks");
    add_time(&line, (double)trace->icl_max_us, "longest gap");
    if (trace->client_wait_us > 0)
        add_time(&line, (double)trace->client_wait_us, "waiting for the client to read");
    end_line(&line);
}

static void add_tokens(struct buf *out, const struct trace *trace) {
    struct line line = {out, "tokens", 0};
    add_count(&line, trace->usage.input, 0, "in");
    add_count(&line, trace->usage.cached, 1, "of them cached");
    add_count(&line, trace->usage.cache_write, 1, "written to the cache");
    add_count(&line, trace->usage.output, 0, "out");
    add_count(&line, trace->usage.reasoning, 1, "of them reasoning");
    add_count(&line, trace->trimmed_tokens, 1, "trimmed");
    if (trace->usage.estimated)
        add_phrase(&line, "estimated");
    end_line(&line);
}

static void add_cost(struct buf *out, const struct trace *trace) {
    struct line line = {out, "cost", 0};
    if (!isnan(trace->cost_usd))
        add_phrase(&line, "%s%s", human_usd(trace->cost_usd).text,
                   trace->cost_estimated ? " (estimated)" : "");
    else if (trace->attempt_count)
        add_phrase(&line, "not priced");
    if (trace->replayed)
        add_phrase(&line, "replayed, so charged to no tenant");
    if (trace->wasted_usd > 0)
        add_phrase(&line, "%s of it wasted", human_usd(trace->wasted_usd).text);
    if (trace->saved_usd > 0)
        add_phrase(&line, "%s saved by the cache", human_usd(trace->saved_usd).text);
    end_line(&line);
}

void waterfall_add(struct buf *out, const struct trace *trace) {
    char id[REQUEST_ID_TEXT_SIZE];
    buf_printf(out, "%s  %s\n", request_id_format(trace->id, id).at,
               moment_format_with_zone(request_id_unix_us(trace->id)).text);
    add_line(out, "call", trace,
             "workflow route stream key tenant tier user role run risk difficulty");
    add_line(out, "served", trace,
             "model served_model upstream cache cache_off_reason rules in_flight queue_depth");
    add_outcome(out, trace);
    buf_add_char(out, '\n');
    add_stages(out, trace);
    buf_add_char(out, '\n');
    if (trace->attempt_count) {
        add_attempts(out, trace);
        buf_add_char(out, '\n');
    }
    add_pace(out, trace);
    add_tokens(out, trace);
    add_cost(out, trace);
    add_line(out, "ids", trace, "client_request_id upstream_request_id trace_id");
}

static void add_run_step(struct table *table, const struct run_step *step,
                         const struct run_summary *run, int64_t total_us) {
    const struct run_part *part = step->part;
    char id[REQUEST_ID_TEXT_SIZE];
    bool is_call = step->time == TIME_MODEL, is_open = part && run_part_is(part, PART_OPEN);
    table_cell(table, is_call ? "call" : run_time_names[step->time]);
    table_span(table, step->name.at ? step->name : SPAN("-"));
    table_cell(table, part ? run_view_step_status(part) : "inferred");
    table_span(table, part && is_call ? request_id_format(part->id, id) : SPAN(""));
    add_stretch(table, (double)MAX(step->start_us - run->start_us, 0),
                is_open ? NONE : step->end_us - step->start_us, total_us, RUN_BAR_WIDTH);
}

static void add_run_steps(struct buf *out, const struct run_summary *run,
                          const struct run_log *log) {
    struct table table = table_new("<step|~name|<status|<request|at|took|<");
    struct run_steps steps;
    out->failed |= !run_log_steps(log, &steps);
    int64_t total_us = MAX(run->end_us - run->start_us, run->time_us[TIME_END_TO_END]);
    for (size_t i = 0; i < steps.count; i++)
        add_run_step(&table, &steps.all[i], run, total_us);
    free(steps.all);
    for (int column = 0; column < 4; column++)
        table_cell(&table, column ? "" : "end to end");
    add_stretch(&table, 0, run->time_us[TIME_END_TO_END], total_us, RUN_BAR_WIDTH);
    table_finish(&table, out);
}

static void add_run_outcome(struct buf *out, const struct run_summary *run,
                            const struct trace *labels) {
    struct line line = {out, "outcome", 0};
    const char *state = run_view_state(run, clock_unix_us());
    add_phrase(&line, "%s", state);
    if (run->success != NONE)
        add_phrase(&line, "%s", run->success ? "succeeded" : "failed");
    if (strcmp(state, "open") != 0)
        add_phrase(&line, "%s",
                   run_has(run, RUN_WITHIN_BUDGET) ? "within budget" : "not within budget");
    if (run->target_ms != NONE)
        add_phrase(&line, "target %s", human_ms((double)run->target_ms).text);
    add_fields(&line, labels, "run_limit verdict");
    if (run_has(run, RUN_FULL))
        add_phrase(&line, "only its first %d steps were kept", RUN_PARTS_MAX);
    end_line(&line);
}

void waterfall_add_run(struct buf *out, const struct run_summary *run, const struct run_log *log) {
    struct trace labels;
    run_labels(run, &labels);
    text_add_printable(out, run->id);
    buf_printf(out, "  %s\n", moment_format_with_zone(run->start_us).text);
    add_line(out, "run", &labels, "workflow tenant tier user");
    add_run_outcome(out, run, &labels);
    buf_add_char(out, '\n');
    add_run_steps(out, run, log);
    buf_add_char(out, '\n');
    struct line line = {out, "time", 0};
    for (int time = TIME_MODEL; time < RUN_TIME_COUNT; time++)
        add_time(&line, (double)run->time_us[time], run_time_names[time]);
    add_time(&line, (double)run->time_us[TIME_FIRST_VISIBLE],
             "to the first thing that the user saw");
    end_line(&line);
    line = (struct line){out, "cost", 0};
    add_phrase(&line, "%s", isnan(run->cost_usd) ? "not priced" : human_usd(run->cost_usd).text);
    add_count(&line, run->calls, 0, run->calls == 1 ? "call" : "calls");
    end_line(&line);
}
