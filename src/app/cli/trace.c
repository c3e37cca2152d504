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
#include "services/runs/run_view.h"

enum { DEFAULT_COUNT = 20 };

struct listing {
    struct source *source;
    const struct search *search;
    size_t shown;
    int status;
    int64_t call_us; /* the time of a call, whose run alone is wanted; or 0 */
};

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
    if (source->format == FORMAT_CSV)
        sheet_add_trace(&source->out, NULL);
    if (source->format != FORMAT_TABLE || listing->search->id.at) {
        traces_fetch(&source->db, found->ids, found->count, print_trace, listing);
    } else if (found->count) {
        struct table table = table_new("<request|<time|~workflow|~outcome|ttft|total|in|out");
        traces_fetch(&source->db, found->ids, found->count, add_list_row, &table);
        table_finish(&table, &source->out);
    }
}

static bool add_run(void *context, int64_t row, const struct run_summary *run) {
    struct listing *listing = context;
    struct source *source = listing->source;
    const struct search *search = listing->search;
    if ((search->workflow.at && !span_equal(search->workflow, run->workflow)) ||
        (search->status != NONE && search->status != run->status) ||
        run->end_us < search->period.from_us || run->start_us >= search->period.to_us ||
        (listing->call_us && run->start_us > listing->call_us))
        return true;
    struct run_log log = {0};
    if (source->format == FORMAT_JSON) {
        run_view_add_stored(&source->out, &source->db, row, run);
        buf_add_char(&source->out, '\n');
    } else if (source->format == FORMAT_CSV) {
        if (!listing->shown)
            sheet_add_trace(&source->out, NULL);
        runs_load(&source->db, row, &log);
        for (size_t i = 0; i < log.count; i++)
            if (log.entries[i].part.kind == RUN_PART_CALL)
                traces_fetch(&source->db, &log.entries[i].part.id, 1, print_trace, listing);
    } else {
        runs_load(&source->db, row, &log);
        buf_add_text(&source->out, listing->shown ? "\n" : "");
        waterfall_add_run(&source->out, run, &log);
    }
    run_log_free(&log);
    return ++listing->shown < search->limit && !listing->call_us;
}

/* The calls of a trace, of which each run is shown once. */
struct trace_listing {
    struct listing *listing;
    json_t *runs; /* by tenant and id */
};

static bool print_call_or_run(void *context, const struct record *record) {
    struct trace_listing *t = context;
    struct listing *listing = t->listing;
    const struct trace *call = &record->trace;
    char key[2 * IDENTIFIER_MAX + 2];
    snprintf(key, sizeof key, "%.*s\n%.*s", SPAN_ARG(call->tenant), SPAN_ARG(call->run));
    if (call->in_run && json_object_get(t->runs, key))
        return true;
    size_t before = listing->shown;
    listing->call_us = request_id_unix_us(call->id);
    if (call->in_run)
        runs_find(&listing->source->db, call->tenant, call->run, add_run, listing);
    if (listing->shown == before)
        return print_trace(listing, record);
    json_object_set_new_nocheck(t->runs, key, json_true());
    return true;
}

static void print_trace_id(struct listing *listing, const struct found *found) {
    struct trace_listing t = {listing, json_object()};
    traces_fetch(&listing->source->db, found->ids, found->count, print_call_or_run, &t);
    json_decref(t.runs);
}

static void print_calls(struct listing *listing) {
    struct source *source = listing->source;
    const struct search *search = listing->search;
    struct found found = search_traces(&source->db, search);

    if (source->db.failed) {
        /* source_close says why. */
    } else if (found.count == 0 && search->id.at) {
        listing->status = command_fail(
            EXIT_FAILED,
            "no trace has the id \"%.*s\". A call's trace appears within a second of its "
            "end, and stays as long as `retention` allows",
            SPAN_ARG(search->id));
    } else {
        if (found.count == 0)
            command_note("no traces %s",
                         traces_oldest_us(&source->db) == NONE ? "are stored" : "match");
        if (trace_id_of(search->id).text[0] && source->format != FORMAT_CSV)
            print_trace_id(listing, &found);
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
    search.limit = (size_t)(slowest ? slowest : last ? last : DEFAULT_COUNT);
    struct listing listing = {&source, &search, .status = EXIT_OK};
    if (text_is_identifier(search.id))
        runs_find(&source.db, span_of(tenant), search.id, add_run, &listing);
    if (!listing.shown)
        print_calls(&listing);
    return source_close(&source, listing.status);
}
