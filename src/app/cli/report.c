#include "app/cli/report.h"

#include "app/cli/source.h"
#include "features/reports/sheet.h"
#include "lib/base/human.h"
#include "lib/base/moment.h"

static int fail_as_partial(const struct report *report) {
    if (report->needs_traces)
        return command_fail(EXIT_FAILED,
                            "this report cannot be whole: it needs single traces, and those before "
                            "%s are no longer kept. Start there with --from, group by workflow or "
                            "model, or get calls and cost from \"pacer usage\"",
                            moment_format_with_zone(report->traces_from_us + 999999).text);
    return command_fail(EXIT_FAILED,
                        "this report cannot be whole: %s of its window is no longer kept (see "
                        "`retention`). Choose a later start, or get calls and cost from \"pacer "
                        "usage\"",
                        human_us((double)report->missing_us).text);
}

/* Old calls are kept only by the minute or the hour, so an edge among them moves out to one. */
static void build_whole(struct report *report, struct database *db, struct report_query query) {
    report_build(report, db, &query);
    for (enum resolution resolution = RESOLUTION_MINUTE;
         resolution < RESOLUTION_COUNT && report->missing_us; resolution++) {
        struct period *period = &query.period, asked = *period;
        int64_t unit_us = resolution_us(resolution);
        period->from_us -= period->from_us % unit_us;
        if (period->to_us < report->traces_from_us)
            period->to_us += (unit_us - period->to_us % unit_us) % unit_us;
        if (period->from_us == asked.from_us && period->to_us == asked.to_us)
            continue;
        report_free(report);
        report_build(report, db, &query);
        if (!report->missing_us && !db->failed)
            command_note("calls that old are kept by the %s, so the window is widened to whole "
                         "ones, from %s",
                         resolution == RESOLUTION_HOUR ? "hour" : "minute",
                         moment_format_with_zone(period->from_us).text);
    }
}

static void note_gaps(const struct report *report) {
    if (report->has_other_in_rollups)
        command_note("part of the window had too many names to keep, so some calls count only "
                     "under \"" GROUP_OTHER "\"");
    if (aggregate_count(&report->rest, report->query.view) > 0)
        command_note("there are over %d groups: the later ones share the row \"" GROUP_OTHER "\"",
                     REPORT_ROWS_MAX);
    if (report->row_count == 0)
        command_note("no %s%s in the window that starts %s; --since or --from sets another",
                     report->query.view == VIEW_MODEL ? "calls" : "runs (calls with x-pacer-run)",
                     report->query.workflow.at ? " of that workflow" : "",
                     moment_format_with_zone(report->query.period.from_us).text);
}

static int print(struct source *source, const struct report_query *query) {
    struct report report;
    int status = EXIT_OK;
    build_whole(&report, &source->db, *query);
    if (!source->db.failed && report.missing_us) {
        status = fail_as_partial(&report);
    } else if (!source->db.failed) {
        note_gaps(&report);
        if (source->format == FORMAT_JSON)
            report_add_json(&source->out, &report);
        else if (source->format == FORMAT_CSV)
            sheet_add_report(&source->out, &report);
        else if (report.row_count)
            summary_add(&source->out, &report);
    }
    report_free(&report);
    return source_close(source, status);
}

int report_print(const char *data_dir, int64_t from_unix_us) {
    struct source source = {.data_dir = data_dir};
    source_open(&source, NONE);
    return print(&source, &(struct report_query){.period = {from_unix_us, END_OF_TIME_US},
                                                 .by = {field_named(SPAN("workflow"))},
                                                 .by_count = 1});
}

int command_report(int argc, char **argv) {
    struct source source = {0};
    const char *by = "workflow", *workflow = NULL;
    int view = 0;
    const struct flag flags[] = {
        {"by", FLAG_TEXT, &by, "LABEL,...",
         .help = "Group by workflow (default), model, tenant, status, hour or more"},
        {"workflow", FLAG_TEXT, &workflow, "NAME", .help = "Calls of this workflow only"},
        {"view", FLAG_CHOICE, &view, "model|feature",
         .help = "Count each call by itself (default), or each run as a whole"},
        SOURCE_FLAGS(source),
    };
    flags_read(argc, argv,
               (struct usage_page){"report", "[flags]",
                                   "Sums up latency, outcomes and cost, by default for each "
                                   "workflow over the last 24 hours.",
                                   FLAGS(flags)});
    struct report_query query = {.view = (enum view)view,
                                 .workflow = span_of(workflow),
                                 .rates_over_period = source.from && source.to};
    struct error error;
    if (!report_parse_labels(&query, span_of(by), &error))
        command_refuse("--by: %s", error.message);
    source_open(&source, US_PER_DAY);
    query.period = source.period;
    return print(&source, &query);
}
