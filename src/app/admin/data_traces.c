/* GET /pacer/traces and /pacer/traces/{id}. */
#include "app/admin/data_pages.h"
#include "app/admin/query.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "features/reports/search.h"
#include "features/reports/sheet.h"
#include "lib/base/clock.h"
#include "services/runs/run_view.h"

enum { DEFAULT_COUNT = 50, COUNT_MAX = 10000 };
/* About a second's work. Further calls take another request, so that none holds a reader long. */
enum { SCAN_LIMIT = 1000000 };

static bool add_json(void *context, const struct record *record) {
    struct buf *out = context;
    if (out->len)
        buf_add_text(out, span_ends(buf_span(out), "[") ? "\n" : ",\n");
    form_add_trace(out, &record->trace);
    return !out->failed;
}

static bool add_csv(void *context, const struct record *record) {
    struct buf *out = context;
    sheet_add_trace(out, &record->trace);
    return !out->failed;
}

static void add_list(struct inquiry *inquiry, const struct found *found) {
    struct buf *out = &inquiry->body;
    char id[REQUEST_ID_TEXT_SIZE], time[CLOCK_TEXT_SIZE];
    clock_format(request_id_unix_us(found->stopped_at_id), time);
    if (found->stopped_at_id)
        buf_printf(out, "{\"next\":\"%s\",", request_id_format(found->stopped_at_id, id).at);
    else
        buf_add_text(out, "{\"next\":null,");
    if (found->gave_up)
        buf_printf(out, "\"searched_from\":\"%s\",\"traces\":[", time);
    else
        buf_add_text(out, "\"searched_from\":null,\"traces\":[");
    traces_fetch(&inquiry->db, found->ids, found->count, add_json, out);
    buf_add_text(out, "]}\n");
}

static bool read_paging(struct inquiry *inquiry, struct search *search) {
    const char *limit = inquiry_parameter(inquiry, "limit");
    const char *before = inquiry_parameter(inquiry, "before");
    int64_t count = DEFAULT_COUNT;
    if (limit && (!span_to_count(span_of(limit), &count) || count < 1 || count > COUNT_MAX))
        return inquiry_refuse(inquiry, CODE_INVALID_REQUEST,
                              "The parameter limit must be a number from 1 to %d.", COUNT_MAX);
    search->limit = (size_t)count;
    return !before || request_id_parse(span_of(before), &search->before_id) ||
           inquiry_refuse(inquiry, CODE_INVALID_REQUEST,
                          "The parameter before must be a request id, as `next` gives it.");
}

static void reverse(struct found *found) {
    for (size_t i = 0; i < found->count / 2; i++) {
        int64_t id = found->ids[i];
        found->ids[i] = found->ids[found->count - 1 - i];
        found->ids[found->count - 1 - i] = id;
    }
}

void data_traces(struct inquiry *inquiry) {
    static const char *const own[] = {"order", "limit", "before", "format", NULL};
    struct search search = {.status = NONE};
    bool is_csv;
    if (!data_read_scope(inquiry, own, &search.period, &search.filters) ||
        !data_read_either(inquiry, "order", "latest", "slowest", &search.slowest) ||
        !read_paging(inquiry, &search) || !data_read_format(inquiry, "pacer-traces.csv", &is_csv))
        return;
    search.scan_limit = is_csv ? 0 : SCAN_LIMIT; /* a file could not say that it gave up */
    struct found found = search_traces(&inquiry->db, &search);
    if (!search.slowest)
        reverse(&found);
    if (is_csv) {
        sheet_add_trace(&inquiry->body, NULL);
        traces_fetch(&inquiry->db, found.ids, found.count, add_csv, &inquiry->body);
    } else {
        add_list(inquiry, &found);
    }
    found_free(&found);
}

static void add_one(struct inquiry *inquiry, struct span id) {
    struct search search = {
        .period = ALL_TIME, .id = id, .status = NONE, .limit = 1, .scan_limit = SCAN_LIMIT};
    struct found found = search_traces(&inquiry->db, &search);
    traces_fetch(&inquiry->db, found.ids, found.count, add_json, &inquiry->body);
    if (found.count == 0)
        inquiry_refuse(inquiry, CODE_NOT_FOUND,
                       "No trace has the id \"%.*s\". A call's trace appears within a second of "
                       "its end, and stays as long as `retention` allows.%s",
                       SPAN_ARG(id),
                       found.gave_up ? " Clients' own ids were searched in the latest calls only: "
                                       "\"pacer trace ID\" searches all."
                                     : "");
    found_free(&found);
}

static void add_run(struct inquiry *inquiry, struct span id) {
    struct span tenant = span_of(inquiry_parameter(inquiry, "tenant"));
    if (!run_view_add_latest(&inquiry->body, &inquiry->db, tenant, id))
        inquiry_refuse(inquiry, CODE_NOT_FOUND, "No stored run has the id \"%.*s\".", SPAN_ARG(id));
}

void data_trace(struct inquiry *inquiry) {
    static const char *const names[] = {"view", "tenant"};
    struct buf id = buf_with_limit(IDENTIFIER_MAX);
    bool of_run;
    if (!query_decode_name(inquiry->subject, false, &id))
        inquiry_refuse(inquiry, CODE_INVALID_REQUEST,
                       "The path must end in a run or request id of at most %d bytes.",
                       IDENTIFIER_MAX);
    else if (data_read_either(inquiry, "view", "model", "feature", &of_run) &&
             inquiry_expect(inquiry, names, of_run ? COUNT(names) : 1))
        (of_run ? add_run : add_one)(inquiry, buf_span(&id));
    buf_free(&id);
}
