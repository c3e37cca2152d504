#include "app/cli/command.h"
#include "app/cli/source.h"
#include "app/cli/table.h"
#include "app/cli/waterfall.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "features/reports/search.h"
#include "features/reports/sheet.h"
#include "lib/base/human.h"
#include "lib/base/moment.h"
#include "lib/base/text.h"
#include "services/runs/run_view.h"

enum { DEFAULT_COUNT = 20 };

struct listing {
    struct buf out, cell;
    struct table table;
    size_t shown;
    bool failed;
};

static bool flush(struct listing *listing) {
    listing->out.failed |= listing->cell.failed;
    listing->failed |= !output_flush(&listing->out);
    listing->shown++;
    return !listing->failed;
}

static bool print_json(void *context, const struct record *record) {
    struct listing *listing = context;
    form_add_trace(&listing->out, &record->trace);
    buf_add_char(&listing->out, '\n');
    return flush(listing);
}

static struct span plain(struct listing *listing, const struct field *field,
                         const struct trace *trace) {
    listing->cell.len = 0;
    form_add_plain(&listing->cell, field, trace);
    return buf_span(&listing->cell);
}

static bool print_csv(void *context, const struct record *record) {
    struct listing *listing = context;
    sheet_add_trace(&listing->out, &record->trace);
    return flush(listing);
}

static bool print_waterfall(void *context, const struct record *record) {
    struct listing *listing = context;
    buf_add_text(&listing->out, listing->shown ? "\n" : "");
    waterfall_add(&listing->out, &record->trace);
    return flush(listing);
}

static void start_list(struct table *table) {
    table_column(table, "request", ALIGN_LEFT);
    table_column(table, "time", ALIGN_LEFT);
    table_column(table, "workflow", ALIGN_NAME);
    table_column(table, "outcome", ALIGN_NAME);
    table_column(table, "ttft", ALIGN_RIGHT);
    table_column(table, "total", ALIGN_RIGHT);
    table_column(table, "in", ALIGN_RIGHT);
    table_column(table, "out", ALIGN_RIGHT);
}

/* The most telling word there is for how the call went. */
static struct span outcome_of(struct listing *listing, const struct trace *trace) {
    if (trace->status == CALL_OK)
        return trace->missed ? SPAN("ok, over budget") : SPAN("ok");
    if (trace->error_code.len && trace->status != CALL_TRUNCATED)
        return trace->error_code;
    return plain(listing, field_named(SPAN("status")), trace);
}

static bool add_list_row(void *context, const struct record *record) {
    struct listing *listing = context;
    struct table *table = &listing->table;
    const struct trace *trace = &record->trace;
    char id[REQUEST_ID_TEXT_SIZE];
    table_span(table, request_id_format(trace->id, id));
    table_cell(table, moment_format(request_id_unix_us(trace->id)).text + strlen("YYYY-"));
    table_span(table, trace->workflow.at ? trace->workflow : SPAN("-"));
    table_span(table, outcome_of(listing, trace));
    table_cell(table, human_us((double)trace->ttft_us).text);
    table_cell(table, human_us((double)trace->total_us).text);
    table_cell(table, human_count((double)trace->usage.input).text);
    table_cell(table, human_count((double)trace->usage.output).text);
    return true;
}

static int print_found(struct source *source, const struct found *found, bool in_full) {
    struct listing listing = {
        .out = buf_with_limit(GIB), .cell = buf_with_limit(MIB), .table = table_new()};
    trace_visitor *print = source->format == FORMAT_JSON  ? print_json
                           : source->format == FORMAT_CSV ? print_csv
                           : in_full                      ? print_waterfall
                                                          : add_list_row;
    if (print == print_csv)
        sheet_add_trace(&listing.out, NULL);
    if (print == add_list_row)
        start_list(&listing.table);
    traces_fetch(&source->db, found->ids, found->count, print, &listing);
    if (print == add_list_row && found->count)
        table_finish(&listing.table, &listing.out);
    bool printed = flush(&listing);
    buf_free(&listing.table.cells);
    buf_free(&listing.out);
    buf_free(&listing.cell);
    return printed ? EXIT_OK : EXIT_FAILED;
}

struct run_listing {
    struct source *source;
    const struct search *search;
    struct buf out;
    size_t shown;
};

static bool add_call_row(void *context, const struct record *record) {
    sheet_add_trace(context, &record->trace);
    return true;
}

/* CSV has a row for each of its calls. */
static bool add_run(void *context, int64_t row, const struct run_summary *run) {
    struct run_listing *listing = context;
    struct source *source = listing->source;
    const struct search *search = listing->search;
    if ((search->workflow.at && !span_equal(search->workflow, run->workflow)) ||
        (search->status != NONE && search->status != run->status) ||
        run->end_us < search->period.from_us || run->start_us >= search->period.to_us)
        return true;
    struct run_log log = {0};
    if (source->format == FORMAT_JSON) {
        run_view_add_stored(&listing->out, &source->db, row, run);
        buf_add_char(&listing->out, '\n');
    } else if (source->format == FORMAT_CSV) {
        if (!listing->shown)
            sheet_add_trace(&listing->out, NULL);
        runs_load(&source->db, row, &log);
        for (size_t i = 0; i < log.count; i++)
            if (log.entries[i].part.kind == RUN_PART_CALL)
                traces_fetch(&source->db, &log.entries[i].part.id, 1, add_call_row, &listing->out);
    } else {
        runs_load(&source->db, row, &log);
        buf_add_text(&listing->out, listing->shown ? "\n" : "");
        waterfall_add_run(&listing->out, run, &log);
    }
    run_log_free(&log);
    return ++listing->shown < search->limit;
}

/* The exit status, or NONE if no run has that id. */
static int print_runs(struct source *source, const struct search *search, const char *tenant) {
    struct run_listing listing = {source, search, buf_with_limit(GIB), 0};
    if (text_is_identifier(search->id))
        runs_find(&source->db, span_of(tenant), search->id, add_run, &listing);
    int status = !listing.shown ? NONE : output_flush(&listing.out) ? EXIT_OK : EXIT_FAILED;
    buf_free(&listing.out);
    return status;
}

static int search_and_print(struct source *source, const struct search *search) {
    struct found found = search_traces(&source->db, search);
    int status = EXIT_FAILED;
    if (source->db.failed) {
        /* source_close says why. */
    } else if (found.count == 0 && search->id.at) {
        command_note("no trace has the id \"%.*s\". A call's trace appears within a second of its "
                     "end, and stays as long as `retention` allows",
                     SPAN_ARG(search->id));
    } else {
        if (found.count == 0)
            command_note("no traces %s",
                         traces_oldest_us(&source->db) == NONE ? "are stored" : "match");
        status = print_found(source, &found, search->id.at != NULL);
    }
    found_free(&found);
    return status;
}

int command_trace(int argc, char **argv) {
    struct source source = {0};
    struct flag_list ids = {0};
    struct search search = {.status = NONE};
    const char *workflow = NULL, *tenant = NULL;
    int64_t last = 0, slowest = 0;
    const struct flag flags[] = {
        {"last", FLAG_COUNT, &last, "N", "The N latest calls, newest last (default 20)", .min = 1,
         .max = SEARCH_RESULTS_MAX},
        {"slowest", FLAG_COUNT, &slowest, "N", "The N slowest calls, slowest first", .min = 1,
         .max = SEARCH_RESULTS_MAX},
        {"workflow", FLAG_TEXT, &workflow, "NAME", .help = "Calls of this workflow only"},
        {"tenant", FLAG_TEXT, &tenant, "NAME", .help = "Calls and runs of this tenant only"},
        {"status", FLAG_CHOICE, &search.status, "ok|truncated|error|timeout|rejected|cancelled",
         .help = "Only calls that ended this way"},
        SOURCE_FLAGS(source),
    };
    const struct usage_page page = {
        "trace",
        "[ID] [flags]",
        "Lists calls, or shows where the time of one call or run went. ID is the "
        "x-pacer-request-id\n"
        "of a response, or the x-pacer-run or x-request-id that the client sent.",
        flags,
        COUNT(flags),
        &ids};
    int status;
    if (!flags_parse(&page, argc, argv, &status))
        return status;
    if (ids.count > 1 || (ids.count && !*ids.items[0]))
        return command_fail(EXIT_USAGE, "expected one request id, or none for a list");
    if (last && slowest)
        return command_fail(EXIT_USAGE, "give --last or --slowest, but not both");
    struct error error;
    if (tenant && !text_is_identifier(span_of(tenant)))
        return command_fail(EXIT_USAGE, "--tenant: expected text of 1 to %d bytes", IDENTIFIER_MAX);
    if (tenant &&
        !filters_add(&search.filters, filter_field(SPAN("tenant")), span_of(tenant), &error))
        return command_fail(EXIT_USAGE, "--tenant: %s", error.message);
    status = source_open(&source, NONE);
    if (status != EXIT_OK)
        return status;
    search.period = source.period;
    search.id = span_of(ids.items[0]);
    search.workflow = span_of(workflow);
    search.slowest = slowest > 0;
    search.limit = (size_t)(slowest ? slowest : last ? last : DEFAULT_COUNT);
    status = search.id.at ? print_runs(&source, &search, tenant) : NONE;
    return source_close(&source, status == NONE ? search_and_print(&source, &search) : status);
}
