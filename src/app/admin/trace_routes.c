/* GET /pacer/traces and /pacer/traces/{id}. */
#include "app/admin/routes.h"
#include "app/admin/run_list.h"
#include "app/admin/trace_listing.h"
#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "features/reports/search.h"
#include "features/reports/sheet.h"
#include "lib/base/clock.h"
#include "services/runs/run_view.h"
#include "services/store/period.h"

/* About a second's work. Further calls take another request, so that none holds a reader long. */
enum { SCAN_LIMIT = 1000000 };
enum { CSV_PAGE_ROWS = 2000 };

/* A CSV file with no limit goes out a page at a time, each once the client has taken the last. */
struct call_list {
    struct handler handler;
    struct search search;
    bool has_more;
    size_t backlog;
    int64_t moved_at; /* when the backlog last changed */
};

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

/* Latest first, unless it is by slowness. */
static struct found add_calls(struct call_list *list, trace_visitor *add) {
    struct found found = search_traces(list->handler.db, &list->search);
    for (size_t i = 0; !list->search.slowest && i < found.count / 2; i++) {
        int64_t id = found.ids[i];
        found.ids[i] = found.ids[found.count - 1 - i];
        found.ids[found.count - 1 - i] = id;
    }
    traces_fetch(list->handler.db, found.ids, found.count, add, &list->handler.body);
    return found;
}

static void add_json_page(struct call_list *list) {
    struct buf *out = &list->handler.body;
    char id[REQUEST_ID_TEXT_SIZE];
    buf_add_text(out, "{\"traces\":[");
    struct found found = add_calls(list, add_json);
    buf_add_text(out, "],");
    listing_add_rest(out,
                     found.stopped_at_id ? request_id_format(found.stopped_at_id, id).at : NULL,
                     found.gave_up ? request_id_unix_us(found.stopped_at_id) : NONE);
    found_free(&found);
}

static void add_csv_page(struct handler *h) {
    struct call_list *list = (struct call_list *)h;
    struct found found = add_calls(list, add_csv);
    list->search.before_id = found.stopped_at_id;
    list->has_more &= found.stopped_at_id != 0;
    found_free(&found);
}

static void add_call_list(struct call_list *list) {
    static const char *const own[] = {LISTING_PARAMETERS, "format", NULL};
    struct handler *h = &list->handler;
    struct search *search = &list->search;
    struct listing asked = {0};
    bool is_csv;
    if (!listing_read(h, own, &asked) || !query_format(h, "pacer-traces.csv", &is_csv))
        return;
    *search = (struct search){.period = asked.period,
                              .filters = asked.filters,
                              .id = asked.id,
                              .slowest = asked.slowest,
                              .limit = asked.limit,
                              .status = NONE,
                              .scan_limit = SCAN_LIMIT};
    const char *before = query_get(h, "before");
    if (before && !request_id_parse(span_of(before), &search->before_id)) {
        handler_refuse(h, CODE_INVALID_REQUEST,
                       "The parameter before must be a request id, as `next` gives it.");
    } else if (is_csv) {
        list->has_more = !search->slowest && !query_get(h, "limit");
        if (list->has_more)
            search->limit = CSV_PAGE_ROWS;
        else
            search->scan_limit = 0; /* a file could not say that it gave up */
        sheet_add_trace(&h->body, NULL);
        add_csv_page(h);
    } else {
        add_json_page(list);
    }
}

static void read_list(struct handler *h) {
    bool of_runs;
    if (!query_either(h, "view", "model", "feature", &of_runs))
        return;
    if (of_runs)
        run_list_add(h);
    else
        add_call_list((struct call_list *)h);
}

static handler_step send_page;

static bool await_client(struct handler *h) {
    struct call_list *list = (struct call_list *)h;
    size_t backlog = http_exchange_backlog(h->exchange);
    if (http_exchange_is_gone(h->exchange))
        return false;
    if (!backlog)
        return handler_read(h, add_csv_page, send_page);
    if (backlog != list->backlog)
        list->moved_at = clock_now();
    list->backlog = backlog;
    int64_t due = clock_after_ms(list->moved_at, h->config->limits.head_timeout_ms);
    timer_wake_by(h->worker->loop, &h->timer, due);
    return clock_now() < due;
}

/* A failure after the first page cuts the stream, so that no part can pass for the whole. */
static bool send_page(struct handler *h) {
    struct call_list *list = (struct call_list *)h;
    if (h->is_refused)
        return false;
    if (h->is_streaming)
        http_stream_write(h->exchange, buf_span(&h->body), !list->has_more);
    else if (list->has_more && span_is(h->request->method, "GET"))
        handler_start_stream(h, buf_span(&h->body), false);
    else
        return false;
    buf_clear(&h->body);
    list->backlog = 0;
    h->step = await_client;
    return list->has_more && await_client(h);
}

static bool serve_list(struct handler *h) {
    return handler_read(h, read_list, send_page);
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
    const char *at = query_get(h, "at");
    struct period period;
    struct error error;
    if (!period_choose(&(struct period_words){.from = at, .prefix = ""}, NONE, &period, &error))
        handler_refuse(h, CODE_INVALID_REQUEST,
                       "The parameter at must be a time, such as 2026-01-31T09:30:00Z.");
    else if (!run_view_add_named(&h->body, h->db, tenant, id, at ? period.from_us : NONE))
        handler_refuse(h, CODE_NOT_FOUND, "No stored run has the id \"%.*s\".", SPAN_ARG(id));
}

static void read_trace(struct handler *h) {
    static const char *const names[] = {"view", "tenant", "at"};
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
    {"GET HEAD", "/pacer/traces", ACCESS_ADMIN, serve_list, .size = sizeof(struct call_list)},
    {"GET HEAD", "/pacer/traces/**", ACCESS_ADMIN, .read = read_trace},
    {0},
};
