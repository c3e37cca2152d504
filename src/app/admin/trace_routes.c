/* GET /pacer/traces and /pacer/traces/{id}. */
#include "app/admin/query.h"
#include "app/admin/routes.h"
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

static void add_list(struct handler *h, const struct found *found) {
    struct buf *out = &h->body;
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
    traces_fetch(h->db, found->ids, found->count, add_json, out);
    buf_add_text(out, "]}\n");
}

static bool read_paging(struct handler *h, struct search *search) {
    const char *limit = query_get(h, "limit");
    const char *before = query_get(h, "before");
    int64_t count = DEFAULT_COUNT;
    if (limit && (!span_to_count(span_of(limit), &count) || count < 1 || count > COUNT_MAX))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The parameter limit must be a number from 1 to %d.", COUNT_MAX);
    search->limit = (size_t)count;
    return !before || request_id_parse(span_of(before), &search->before_id) ||
           handler_refuse(h, CODE_INVALID_REQUEST,
                          "The parameter before must be a request id, as `next` gives it.");
}

static void reverse(struct found *found) {
    for (size_t i = 0; i < found->count / 2; i++) {
        int64_t id = found->ids[i];
        found->ids[i] = found->ids[found->count - 1 - i];
        found->ids[found->count - 1 - i] = id;
    }
}

static void read_traces(struct handler *h) {
    static const char *const own[] = {"order", "limit", "before", "format", NULL};
    struct search search = {.status = NONE};
    bool is_csv;
    if (!query_scope(h, own, &search.period, &search.filters) ||
        !query_either(h, "order", "latest", "slowest", &search.slowest) ||
        !read_paging(h, &search) || !query_format(h, "pacer-traces.csv", &is_csv))
        return;
    search.scan_limit = is_csv ? 0 : SCAN_LIMIT; /* a file could not say that it gave up */
    struct found found = search_traces(h->db, &search);
    if (!search.slowest)
        reverse(&found);
    if (is_csv) {
        sheet_add_trace(&h->body, NULL);
        traces_fetch(h->db, found.ids, found.count, add_csv, &h->body);
    } else {
        add_list(h, &found);
    }
    found_free(&found);
}

static void add_one(struct handler *h, struct span id) {
    struct search search = {
        .period = ALL_TIME, .id = id, .status = NONE, .limit = 1, .scan_limit = SCAN_LIMIT};
    struct found found = search_traces(h->db, &search);
    traces_fetch(h->db, found.ids, found.count, add_json, &h->body);
    if (found.count == 0)
        handler_refuse(h, CODE_NOT_FOUND,
                       "No trace has the id \"%.*s\". A call's trace appears within a second of "
                       "its end, and stays as long as `retention` allows.%s",
                       SPAN_ARG(id),
                       found.gave_up ? " Clients' own ids were searched in the latest calls only: "
                                       "\"pacer trace ID\" searches all."
                                     : "");
    found_free(&found);
}

static void add_run(struct handler *h, struct span id) {
    struct span tenant = span_of(query_get(h, "tenant"));
    if (!run_view_add_latest(&h->body, h->db, tenant, id))
        handler_refuse(h, CODE_NOT_FOUND, "No stored run has the id \"%.*s\".", SPAN_ARG(id));
}

static void read_trace(struct handler *h) {
    static const char *const names[] = {"view", "tenant"};
    struct span id = query_decode(h, h->id, false);
    bool of_run;
    if (!id.at)
        handler_refuse(h, CODE_INVALID_REQUEST,
                       "The path must end in a run or request id of at most %d bytes.",
                       IDENTIFIER_MAX);
    else if (query_either(h, "view", "model", "feature", &of_run) &&
             query_expect(h, names, of_run ? COUNT(names) : 1))
        (of_run ? add_run : add_one)(h, id);
}

const struct route trace_routes[] = {
    {"GET HEAD", "/pacer/traces", ACCESS_ADMIN, .read = read_traces},
    {"GET HEAD", "/pacer/traces/**", ACCESS_ADMIN, .read = read_trace},
    {0},
};
