#include <jansson.h>

#include "app/cli/source.h"
#include "app/cli/table.h"
#include "app/cli/waterfall.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "core/trace/traceparent.h"
#include "features/reports/search.h"
#include "features/reports/sheet.h"
#include "lib/base/human.h"
#include "lib/base/moment.h"
#include "lib/base/text.h"
#include "services/runs/run_join.h"
#include "services/runs/run_view.h"

enum { DEFAULT_COUNT = 20, TRACE_CALLS_MAX = 10000 };

struct listing {
    struct source *source;
    const struct search *search;
    size_t shown;
    int status;
    bool has_header;
    json_t *calls;   /* for a trace id, those that were shown in a run, by request id; or NULL */
    int64_t call_id; /* whose run alone is wanted; or 0 */
    struct period shown_period; /* of the runs */
};

static void begin_csv(struct listing *listing) {
    if (listing->source->format == FORMAT_CSV && !listing->has_header)
        sheet_add_trace(&listing->source->out, NULL);
    listing->has_header = true;
}

/* One at a time, as there may be very many. CSV has a row for each call of a run, too. */
static bool print_trace(void *context, const struct record *record) {
    struct listing *listing = context;
    struct buf *out = &listing->source->out;
    if (listing->source->format == FORMAT_JSON) {
        form_add_trace(out, &record->trace);
        buf_add_char(out, '\n');
    } else if (listing->source->format == FORMAT_CSV) {
        sheet_add_trace(out, &record->trace);
    } else {
        buf_add_text(out, listing->shown++ ? "\n" : "");
        waterfall_add(out, &record->trace);
    }
    return (listing->status = command_output(out, listing->status)) == EXIT_OK;
}

/* The most telling word there is for how the call went. */
static struct span outcome_of(const struct trace *trace) {
    if (trace->status == CALL_OK)
        return trace->missed ? SPAN("ok, over budget") : SPAN("ok");
    if (trace->error_code.len && trace->status != CALL_TRUNCATED)
        return trace->error_code;
    return span_of((size_t)trace->status < CALL_STATUS_COUNT ? call_status_names[trace->status]
                                                             : "");
}

static bool add_list_row(void *table, const struct record *record) {
    const struct trace *trace = &record->trace;
    char id[REQUEST_ID_TEXT_SIZE];
    table_span(table, request_id_format(trace->id, id));
    table_cell(table, moment_format(request_id_unix_us(trace->id)).text + strlen("YYYY-"));
    table_span(table, trace->workflow.at ? trace->workflow : SPAN("-"));
    table_span(table, outcome_of(trace));
    table_cell(table, human_us((double)trace->ttft_us).text);
    table_cell(table, human_us((double)trace->total_us).text);
    table_cell(table, human_count((double)trace->usage.input).text);
    table_cell(table, human_count((double)trace->usage.output).text);
    return true;
}

static void print_found(struct listing *listing, const struct found *found) {
    struct source *source = listing->source;
    if (source->format != FORMAT_TABLE || listing->search->id.at) {
        traces_fetch(&source->db, found->ids, found->count, print_trace, listing);
    } else if (found->count) {
        struct table table = table_new("<request|<time|~workflow|~outcome|ttft|total|in|out");
        traces_fetch(&source->db, found->ids, found->count, add_list_row, &table);
        table_finish(&table, &source->out);
    }
}

static void print_run(struct listing *listing, int64_t row, const struct run_summary *run,
                      const struct run_log *log) {
    struct source *source = listing->source;
    begin_csv(listing);
    if (source->format == FORMAT_JSON) {
        run_view_add_stored(&source->out, &source->db, row, run);
        buf_add_char(&source->out, '\n');
    } else if (source->format == FORMAT_TABLE) {
        buf_add_text(&source->out, listing->shown ? "\n" : "");
        waterfall_add_run(&source->out, run, log);
    }
    for (size_t i = 0; i < log->count; i++) {
        const struct run_part *part = &log->entries[i].part;
        char id[REQUEST_ID_TEXT_SIZE];
        if (part->kind == RUN_PART_CALL && source->format == FORMAT_CSV)
            traces_fetch(&source->db, &part->id, 1, print_trace, listing);
        if (part->kind == RUN_PART_CALL && listing->calls)
            json_object_set_new(listing->calls, request_id_format(part->id, id).at, json_true());
    }
    listing->shown++;
    listing->shown_period.from_us = MIN(listing->shown_period.from_us, run->start_us);
    listing->shown_period.to_us = MAX(listing->shown_period.to_us, run->end_us);
}

static bool add_run(void *context, int64_t row, const struct run_summary *run) {
    struct listing *listing = context;
    const struct search *search = listing->search;
    if ((search->workflow.at && !span_equal(search->workflow, run->workflow)) ||
        (search->status != NONE && search->status != run->status) ||
        run->end_us < search->period.from_us || run->start_us >= search->period.to_us)
        return true;
    struct run_log log = {0};
    runs_load(&listing->source->db, row, &log);
    bool is_wanted = !listing->call_id || run_log_find(&log, listing->call_id);
    if (is_wanted)
        print_run(listing, row, run, &log);
    run_log_free(&log);
    return listing->call_id ? !is_wanted : listing->shown < search->limit;
}

static bool print_call_or_run(void *context, const struct record *record) {
    struct listing *listing = context;
    const struct trace *call = &record->trace;
    char id[REQUEST_ID_TEXT_SIZE];
    if (json_object_get(listing->calls, request_id_format(call->id, id).at))
        return true;
    size_t before = listing->shown;
    listing->call_id = call->id;
    if (call->in_run)
        runs_find(&listing->source->db, call->tenant, call->run, add_run, listing);
    return listing->shown > before || print_trace(listing, record);
}

static bool note_found(void *is_found, const struct record *record) {
    (void)record;
    *(bool *)is_found = true;
    return false;
}

/* A trace that pacer started for its export begins with the digits of a request id. */
static struct found search_trace_id(const struct listing *listing) {
    struct search search = *listing->search;
    struct database *db = &listing->source->db;
    char first_call[REQUEST_ID_TEXT_SIZE];
    int64_t id;
    bool is_own = false;
    snprintf(first_call, sizeof first_call, "req_%.16s", trace_id_of(search.id).text);
    if (request_id_parse(span_of(first_call), &id))
        traces_fetch(db, &id, 1, note_found, &is_own);
    search.id = is_own ? span_of(first_call) : search.id;
    if (listing->shown) { /* a run has that name, so any other calls of the trace are near it */
        search.period.from_us =
            MAX(search.period.from_us, listing->shown_period.from_us - RUN_JOIN_WINDOW_US);
        search.period.to_us =
            MIN(search.period.to_us, listing->shown_period.to_us + RUN_JOIN_WINDOW_US);
    }
    return search_traces(db, &search);
}

static void print_calls(struct listing *listing) {
    struct source *source = listing->source;
    const struct search *search = listing->search;
    struct found found =
        listing->calls ? search_trace_id(listing) : search_traces(&source->db, search);

    if (source->db.failed) {
        /* source_close says why. */
    } else if (found.count == 0 && search->id.at && !listing->shown) {
        listing->status = command_fail(
            EXIT_FAILED,
            "no trace has the id \"%.*s\". A call's trace appears within a second of its "
            "end, and stays as long as `retention` allows",
            SPAN_ARG(search->id));
    } else {
        if (found.count == 0 && !listing->shown)
            command_note("no traces %s",
                         traces_oldest_us(&source->db) == NONE ? "are stored" : "match");
        begin_csv(listing);
        if (listing->calls)
            traces_fetch(&source->db, found.ids, found.count, print_call_or_run, listing);
        else
            print_found(listing, &found);
    }
    found_free(&found);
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
    flags_read(
        argc, argv,
        (struct usage_page){
            "trace", "[ID] [flags]",
            "Lists calls, or shows where the time of one call or run went. ID is the "
            "x-pacer-request-id\n"
            "of a response, or the x-pacer-run, x-request-id or trace id that the client sent.",
            FLAGS(flags), .operands = &ids});
    if (ids.count > 1 || (ids.count && !*ids.items[0]))
        command_refuse("expected one request id, or none for a list");
    if (last && slowest)
        command_refuse("give --last or --slowest, but not both");
    struct error error;
    if (tenant && !text_is_identifier(span_of(tenant)))
        command_refuse("--tenant: expected text of 1 to %d bytes", IDENTIFIER_MAX);
    if (tenant &&
        !filters_add(&search.filters, filter_field(SPAN("tenant")), span_of(tenant), &error))
        command_refuse("--tenant: %s", error.message);
    source_open(&source, NONE);
    search.period = source.period;
    struct traceparent parent;
    search.id = span_of(ids.items[0]);
    search.id = search.id.at && traceparent_parse(search.id, &parent) ? parent.trace_id : search.id;
    search.workflow = span_of(workflow);
    search.slowest = slowest > 0;
    int64_t count = slowest ? slowest : last;
    search.limit = (size_t)(count ? count : DEFAULT_COUNT);
    struct listing listing = {&source, &search, .status = EXIT_OK,
                              .calls = trace_id_of(search.id).text[0] ? json_object() : NULL,
                              .shown_period = {END_OF_TIME_US, 0}};
    if (text_is_identifier(search.id))
        runs_find(&source.db, span_of(tenant), search.id, add_run, &listing);
    if (listing.calls && !count)
        search.limit = TRACE_CALLS_MAX;
    if (listing.calls || !listing.shown)
        print_calls(&listing);
    json_decref(listing.calls);
    return source_close(&source, listing.status);
}
