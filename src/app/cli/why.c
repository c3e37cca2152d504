/* pacer why: findings as text for people, or as JSON or CSV. */
#include "features/diagnose/why.h"

#include <math.h>

#include "app/cli/source.h"
#include "app/cli/why_config.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "lib/base/csv.h"
#include "lib/base/human.h"
#include "lib/base/text.h"
#include "lib/json/values.h"

enum { WRAP_AT = 92, BAR_WIDTH = 24, LABEL_WIDTH = 9, OTHERS_LISTED = 12 };
#define BAR_CELL "\xe2\x96\x88"

/* Adds printable text that goes on under its own start, at `indent`. */
static void add_wrapped(struct buf *out, const char *text, size_t indent) {
    struct buf safe = buf_with_limit(MIB);
    text_add_printable(&safe, span_of(text));
    size_t column = indent;
    for (struct span rest = buf_span(&safe); rest.len;) {
        struct span word = span_cut(&rest, ' ');
        if (column > indent && column + 1 + text_width(word) > WRAP_AT) {
            buf_printf(out, "\n%*s", (int)indent, "");
            column = indent;
        } else if (column > indent) {
            buf_add_char(out, ' ');
            column++;
        }
        buf_add(out, word);
        column += text_width(word);
    }
    buf_add_char(out, '\n');
    out->failed |= safe.failed;
    buf_free(&safe);
}

static void add_labelled(struct buf *out, const char *label, const char *text) {
    buf_printf(out, "     %-*s", LABEL_WIDTH, label);
    add_wrapped(out, text, 5 + LABEL_WIDTH);
}

/* Fractions of a millisecond are noise here. */
static struct human time_of(double ms) {
    struct human time = human_ms(ms);
    if (ms < 100)
        snprintf(time.text, sizeof time.text, "%.0fms", ms);
    return time;
}

static void add_stage(struct buf *out, const char *name, double usual_ms, double ms, double bar) {
    size_t start = out->len;
    buf_printf(out, "  %-12s", name);
    for (size_t i = start; i < out->len; i++)
        out->data[i] = (char)(out->data[i] == '_' ? ' ' : out->data[i]);
    if (!isnan(usual_ms))
        buf_printf(out, "%9s", time_of(usual_ms).text);
    buf_printf(out, "%9s", time_of(ms).text);
    if (fabs(ms - usual_ms) >= 1) {
        struct human change = time_of(fabs(ms - usual_ms));
        buf_printf(out, "%*s%s", 10 - (int)strlen(change.text), ms > usual_ms ? "+" : "-",
                   change.text);
    }
    for (long i = 0; i < lround(bar * BAR_WIDTH); i++)
        buf_add_text(out, i ? BAR_CELL : "  " BAR_CELL);
    buf_add_char(out, '\n');
}

/* A bar shows a stage's part in the change; where nothing changed, in the whole. */
static void add_stages(struct buf *out, const struct why_subject *subject) {
    const struct why_figures *usual = &subject->sides[USUAL], *now = &subject->sides[SUSPECT];
    double added[PART_COUNT], all = 0, scale_ms = fmax(now->total_ms, usual->total_ms);
    for (size_t part = 0; part < PART_COUNT; part++) {
        added[part] = fmax(now->part_ms[part] - fmax(usual->part_ms[part], 0), 0);
        all += added[part];
    }
    buf_add_char(out, '\n');
    if (subject->comparison == WHY_STANDING)
        buf_printf(out, "  %-12s%9s\n", "stage", "mean");
    else
        buf_printf(out, "  %-12s%9s%9s%10s\n", "stage", "usual",
                   subject->comparison == WHY_SLOW_CALLS ? "slow" : "now", "change");
    for (size_t part = 0; part < PART_COUNT; part++) {
        const char *name = !subject->of_runs          ? why_part_names[part]
                           : part == PART_APP         ? "tools"
                           : part == PART_WHOLE_REPLY ? "model"
                           : part == PART_CLIENT      ? "other"
                                                      : why_part_names[part];
        if (fmax(now->part_ms[part], usual->part_ms[part]) >= fmax(scale_ms / 100, 0.5))
            add_stage(out, name, usual->part_ms[part], now->part_ms[part],
                      added[part] / fmax(all, scale_ms / 4));
    }
    add_stage(out, "total", usual->total_ms, now->total_ms, 0);
}

static void add_change(struct buf *out, const struct why_change *change, bool is_repeated) {
    char line[1024];
    if (change->outcome != WHY_HELPS) {
        snprintf(line, sizeof line, "%s %s", change->what, change->reason);
        if (!is_repeated)
            add_labelled(out, change->outcome == WHY_NO_FIGURE ? "Untried" : "Dropped", line);
        return;
    }
    snprintf(line, sizeof line, "%s%s", change->what, is_repeated ? " See above." : "");
    add_labelled(out, "Fix", line);
    if (is_repeated)
        return;
    for (struct span lines = span_of(change->config); lines.len;) {
        buf_printf(out, "%*s", 7 + LABEL_WIDTH, "");
        text_add_printable(out, span_cut(&lines, '\n'));
        buf_add_char(out, '\n');
    }
    add_labelled(out, "  Gain", change->gain);
    add_labelled(out, "  Price", change->price);
}

static bool is_shown_before(const struct why *why, const struct why_finding *f,
                            const struct why_change *change) {
    for (const struct why_finding *earlier = why->findings; earlier < f; earlier++)
        for (size_t i = 0; i < earlier->change_count; i++)
            if (earlier->changes[i] == change)
                return true;
    return false;
}

static void add_example(struct buf *out, const struct why_example *example) {
    char id[REQUEST_ID_TEXT_SIZE], line[1024];
    if (example->run)
        snprintf(line, sizeof line, "Run %s of tenant %s.", example->run, example->tenant);
    else
        snprintf(line, sizeof line, "pacer trace %s",
                 request_id_format(example->request_id, id).at);
    add_labelled(out, "Example", line);
}

static void add_finding(struct buf *out, const struct why *why, const struct why_finding *f,
                        size_t rank) {
    buf_printf(out, "\n  %zu. %s", rank, why_cause_names[f->cause]);
    if (f->added_ms >= 1)
        buf_printf(out, ", adds %s", time_of(f->added_ms).text);
    if (f->added_usd > 0)
        buf_printf(out, "%s %s", f->added_ms >= 1 ? " and" : ", adds",
                   human_usd(f->added_usd).text);
    if (f->added_ms >= 1 || f->added_usd > 0)
        buf_add_text(out, f->subject->of_runs ? " a run" : " a call");
    buf_add_char(out, '\n');
    add_labelled(out, "Seen", f->evidence);
    add_labelled(out, "Affects", f->affected);
    if (f->example_count)
        add_example(out, f->examples);
    for (size_t i = 0; i < f->change_count; i++)
        add_change(out, f->changes[i], is_shown_before(why, f, f->changes[i]));
    if (f->untried)
        add_labelled(out, "Untried", f->untried);
    add_labelled(out, "Check", f->check);
}

static void add_subject(struct buf *out, const struct why *why, const struct why_subject *subject) {
    text_add_printable(out, span_of(subject->workflow));
    buf_printf(out, ": %s\n  %s\n", subject->summary, subject->compared);
    if (!isnan(subject->sides[SUSPECT].total_ms))
        add_stages(out, subject);
    for (size_t i = 0, rank = 1; i < why->finding_count; i++)
        if (why->findings[i].subject == subject)
            add_finding(out, why, &why->findings[i], rank++);
}

static void add_others(struct buf *out, const struct why *why, enum why_verdict verdict,
                       const char *lead) {
    struct buf line = buf_with_limit(MIB);
    size_t count = 0;
    for (const struct why_subject *s = why->subjects; s < why->subjects + why->subject_count; s++)
        if (s->verdict == verdict && !s->of_runs && count++ < OTHERS_LISTED)
            buf_printf(&line, "%s %s (%s)", line.len ? "," : lead, s->workflow,
                       human_count(s->calls).text);
    if (count > OTHERS_LISTED)
        buf_printf(&line, " and %zu more", count - OTHERS_LISTED);
    buf_add_char(&line, '.');
    if (count && why->finding_count && !span_ends(buf_span(out), ").\n"))
        buf_add_char(out, '\n');
    if (count)
        add_wrapped(out, buf_text(&line), 0);
    buf_free(&line);
}

static void add_text(struct buf *out, const struct why *why) {
    if (why->finding_count == 0)
        add_wrapped(out, why->summary, 0);
    for (size_t i = 0; i < why->finding_count; i++) {
        size_t first = 0;
        while (why->findings[first].subject != why->findings[i].subject)
            first++;
        if (first < i)
            continue;
        buf_add_text(out, i ? "\n" : "");
        add_subject(out, why, why->findings[i].subject);
    }
    if (why->replayed > 0)
        buf_printf(out, "%sReplayed by pacer bench, among these calls: %s.\n",
                   why->finding_count ? "\n" : "", human_count(why->replayed).text);
    if (why->verdict == WHY_TOO_LITTLE_DATA)
        return;
    add_others(out, why, WHY_HEALTHY, "Healthy calls:");
    add_others(out, why, WHY_TOO_LITTLE_DATA, "Too few calls to judge:");
}

static void add_csv(struct buf *out, const struct why *why) {
    buf_add_text(out, "cause,workflow,evidence,advice,affected,config,comparison,added_ms,"
                      "added_usd\n");
    for (const struct why_finding *f = why->findings; f < why->findings + why->finding_count; f++) {
        const char *const cells[] = {why_cause_names[f->cause],
                                     f->workflow,
                                     f->evidence,
                                     f->advice,
                                     f->affected,
                                     f->config,
                                     why_comparison_names[f->subject->comparison]};
        for (size_t i = 0; i < COUNT(cells); i++) {
            csv_add_text(out, span_of(cells[i] ? cells[i] : ""));
            buf_add_char(out, ',');
        }
        if (!isnan(f->added_ms))
            form_add_decimal(out, f->added_ms, 1);
        buf_add_char(out, ',');
        if (!isnan(f->added_usd))
            form_add_decimal(out, f->added_usd, 8);
        buf_add_char(out, '\n');
    }
}

static int print(struct source *source, const struct why_query *query) {
    struct why why;
    why_build(&why, &source->db, query);
    if (source->format == FORMAT_JSON) {
        json_add_and_free(&source->out, why_json(&why));
        buf_add_char(&source->out, '\n');
    } else if (source->format == FORMAT_CSV) {
        add_csv(&source->out, &why);
        if (why.finding_count == 0 && !source->db.failed)
            command_note("%s", why.summary);
    } else {
        add_text(&source->out, &why);
    }
    why_free(&why);
    return source_close(source, EXIT_OK);
}

int command_why(int argc, char **argv) {
    struct source source = {0};
    const char *workflow = NULL, *baseline = NULL;
    int skips_fixes = false;
    const struct flag flags[] = {
        {"workflow", FLAG_TEXT, &workflow, "NAME", .help = "Look at this workflow only"},
        {"baseline", FLAG_TEXT, &baseline, "DURATION",
         .help = "Compare with this long before the period (default 7d), or off"},
        {"fixes", FLAG_CHOICE, &skips_fixes, "on|off",
         .help = "Replay the changes that may help (default on)"},
        SOURCE_FLAGS(source),
    };
    flags_read(
        argc, argv,
        (struct usage_page){
            "why", "[flags]",
            "Names the causes of slowness or rising cost, by default over the last 24 hours, "
            "and the changes that help in a replay.",
            FLAGS(flags)});
    struct why_query query = {.workflow = span_of(workflow),
                              .local_times = source.zone != NULL,
                              .goal = skips_fixes ? WHY_CAUSES : WHY_FIXES};
    struct error error;
    if (!why_parse_baseline(baseline, &query.baseline_us, &error))
        command_refuse("--%s", error.message);
    source_open(&source, WHY_DEFAULT_WINDOW_US);
    query.period = source.period;
    query.was = why_assumed_config(&source);
    int status = print(&source, &query);
    config_release(query.was);
    return status;
}
