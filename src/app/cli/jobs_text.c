#include <inttypes.h>
#include <math.h>

#include "app/cli/jobs.h"
#include "app/cli/table.h"
#include "lib/base/csv.h"
#include "lib/base/human.h"
#include "lib/base/text.h"

enum { BAR_WIDTH = 20, SHOWN_ANSWER_MAX = 2000 };

static int64_t count_of(const struct jnode *job, const char *name) {
    return MAX(jnode_count(jnode_get(job, name)), 0);
}

static double number_of(const struct jnode *job, const char *name) {
    return jnode_number(jnode_get(job, name));
}

/* A string's text, or another value as it is written. Nothing for null. */
static void add_plain(struct buf *out, const struct jnode *value) {
    if (jnode_has_type(value, J_STRING))
        jnode_add_text(out, value);
    else if (jnode_is_set(value))
        buf_add(out, jnode_raw(value));
}

static void add_shown(struct buf *out, const char *before, const struct jnode *value) {
    struct buf text = buf_with_limit(jnode_raw(value).len * 2 + 4);
    add_plain(&text, value);
    buf_add_text(out, jnode_is_set(value) ? before : "");
    text_add_printable(out, buf_span(&text));
    out->failed |= text.failed;
    buf_free(&text);
}

static double time_left_us(const struct jnode *job) {
    return jnode_is(jnode_get(job, "state"), "running") ? number_of(job, "eta_s") * 1e6 : NAN;
}

/* The state, for a person. */
static void add_state(struct buf *out, const struct jnode *job) {
    const struct jnode *state = jnode_get(job, "state");
    if (jnode_is(state, "succeeded") && count_of(job, "failed"))
        buf_add_text(out, "partly failed");
    else
        add_shown(out, "", state);
}

static void add_row(struct table *table, const struct jnode *job, struct buf *cell) {
    static const char *const names[] = {"id", NULL, "workflow", "tenant"};
    for (size_t i = 0; i < COUNT(names); i++) {
        buf_clear(cell);
        if (names[i])
            add_plain(cell, jnode_get(job, names[i]));
        else
            add_state(cell, job);
        table_span(table, buf_span(cell));
    }
    buf_clear(cell);
    buf_printf(cell, "%" PRId64 "/%" PRId64, count_of(job, "done"), count_of(job, "total"));
    table_span(table, buf_span(cell));
    table_cell(table, human_count(number_of(job, "failed")).text);
    table_cell(table, human_us(time_left_us(job)).text);
    table_cell(table, human_usd(number_of(job, "cost_usd")).text);
}

void jobs_add_table(struct buf *out, const struct jnode *jobs) {
    struct table table = table_new("<job|<state|~workflow|~tenant|done|failed|left|cost");
    struct buf cell = buf_with_limit(4 * KIB);
    JNODE_EACH(job, jobs)
        add_row(&table, job, &cell);
    table_finish(&table, out);
    buf_free(&cell);
}

void jobs_add_csv(struct buf *out, const struct jnode *jobs) {
    static const char *const names[] = {"id",       "state",      "workflow", "tenant",
                                        "total",    "done",       "failed",   "eta_s",
                                        "cost_usd", "created_at", "ended_at"};
    struct buf cell = buf_with_limit(4 * KIB);
    for (size_t i = 0; i < COUNT(names); i++)
        buf_printf(out, "%s%c", names[i], i + 1 < COUNT(names) ? ',' : '\n');
    JNODE_EACH(job, jobs) {
        for (size_t i = 0; i < COUNT(names); i++) {
            buf_clear(&cell);
            add_plain(&cell, jnode_get(job, names[i]));
            csv_add_text(out, buf_span(&cell));
            buf_add_char(out, i + 1 < COUNT(names) ? ',' : '\n');
        }
    }
    buf_free(&cell);
}

void jobs_add_progress(struct buf *out, const struct jnode *job) {
    int64_t done = count_of(job, "done"), total = count_of(job, "total");
    buf_add_char(out, '[');
    for (int64_t i = 0; i < BAR_WIDTH; i++)
        buf_add_char(out, (i + 1) * total <= done * BAR_WIDTH ? '#' : '.');
    buf_printf(out, "] %" PRId64 "/%" PRId64, done, total);
    if (count_of(job, "failed"))
        buf_printf(out, ", %" PRId64 " failed", count_of(job, "failed"));
    if (jnode_is_set(jnode_get(job, "waiting_on"))) {
        buf_add_text(out,
                     jnode_is(jnode_get(job, "state"), "paused") ? ", paused: " : ", waiting on ");
        text_add_printable(out, text_clip(jnode_inner(jnode_get(job, "waiting_on")), 22));
    } else if (!isnan(time_left_us(job))) {
        buf_printf(out, ", about %s left", human_us(time_left_us(job)).text);
    } else {
        buf_add_text(out, ", ");
        add_state(out, job);
    }
}

/* An approver must see all of a tool's arguments, and what is said beside them. */
static void add_withheld(struct buf *out, const struct jnode *item) {
    const struct jnode *calls = jnode_get(item, "tool_calls");
    add_shown(out, "\n  item ", jnode_get(item, "index"));
    add_shown(out, ", ", jnode_get(item, "custom_id"));
    JNODE_EACH(call, calls) {
        add_shown(out, "\n    calls ", jnode_get(call, "name"));
        add_shown(out, " with ", jnode_get(call, "arguments"));
    }
    struct span body = jnode_raw(jnode_get(item, "body"));
    buf_add_text(out, "\n    answers ");
    text_add_printable(out, text_clip(body, SHOWN_ANSWER_MAX));
    buf_add_text(out, body.len > SHOWN_ANSWER_MAX ? " (cut here; --format json has all)" : "");
}

static void add_approval(struct buf *out, const struct jnode *approval) {
    const struct jnode *items = jnode_get(approval, "items");
    int64_t withheld = count_of(approval, "withheld"), shown = (int64_t)jnode_length(items);
    buf_printf(out, "\napproval  %" PRId64 " withheld", withheld);
    add_shown(out, ", ", jnode_get(approval, "decision"));
    add_shown(out, " by ", jnode_get(approval, "decided_by"));
    add_shown(out, " for ", jnode_get(approval, "user"));
    add_shown(out, " at ", jnode_get(approval, "decided_at"));
    add_shown(out, ": ", jnode_get(approval, "reason"));
    if (!jnode_is_set(jnode_get(approval, "decision")))
        add_shown(out, ", until ", jnode_get(approval, "expires_at"));
    JNODE_EACH(item, items)
        add_withheld(out, item);
    if (shown && shown < withheld)
        buf_printf(out, "\n  and %" PRId64 " more: see \"pacer jobs results ID --withheld\"",
                   withheld - shown);
}

static void add_summary(struct buf *out, const struct jnode *summary) {
    buf_printf(out,
               "\nsummary   %" PRId64 " succeeded, %" PRId64 " failed, %" PRId64
               " not run, in %s; %s tokens in, %s out",
               count_of(summary, "succeeded"), count_of(summary, "failed"),
               count_of(summary, "not_run"), human_us(number_of(summary, "duration_s") * 1e6).text,
               human_count(number_of(summary, "input_tokens")).text,
               human_count(number_of(summary, "output_tokens")).text);
    const char *before = "\nerrors    ";
    JNODE_EACH_KEY(code, jnode_get(summary, "errors")) {
        add_shown(out, before, jnode_value(code));
        add_shown(out, " ", code);
        before = ", ";
    }
}

void jobs_add_details(struct buf *out, const struct jnode *job) {
    static const char *const lines[][2] = {{"\nworkflow  ", "workflow"},
                                           {"\ntenant    ", "tenant"},
                                           {"\nrun       ", "run"},
                                           {"\ncreated   ", "created_at"},
                                           {"\nexpires   ", "expires_at"}};
    add_shown(out, "job       ", jnode_get(job, "id"));
    buf_add_text(out, "\nstate     ");
    add_state(out, job);
    add_shown(out, ": ", jnode_get(jnode_get(job, "error"), "message"));
    for (size_t i = 0; i < COUNT(lines); i++)
        add_shown(out, lines[i][0], jnode_get(job, lines[i][1]));
    buf_add_text(out, "\nprogress  ");
    jobs_add_progress(out, job);
    buf_printf(out, "\ncost      %s", human_usd(number_of(job, "cost_usd")).text);
    if (jnode_is_set(jnode_get(job, "summary")))
        add_summary(out, jnode_get(job, "summary"));
    if (jnode_is_set(jnode_get(job, "approval")))
        add_approval(out, jnode_get(job, "approval"));
    buf_add_char(out, '\n');
}
