/* Finds the data API's routes, and reads the parameters that they share. */
#include "app/admin/dashboard.h"
#include "app/admin/data_pages.h"

enum { PARAMETERS_MAX = 16 + FIELD_TAG_END };

static const struct data_route {
    const char *path; /* with a final slash, an id follows */
    inquiry_work *work;
    void (*answer)(struct worker *worker, struct http_exchange *exchange);
} routes[] = {
    {"/pacer/report", .work = data_report},
    {"/pacer/series", .work = data_series},
    {"/pacer/distribution", .work = data_distribution},
    {"/pacer/traces", .work = data_traces},
    {"/pacer/traces/", .work = data_trace},
    {"/pacer/workflows", .answer = data_workflows},
    {"/pacer/queue", .answer = data_queue},
    {"/pacer/why", .work = data_why},
    {"/pacer/engines", .answer = data_engines},
};

static const struct data_route *route_of(struct span path) {
    for (const struct data_route *route = routes; route < routes + COUNT(routes); route++) {
        bool takes_id = span_ends(span_of(route->path), "/");
        if (takes_id ? span_starts(path, route->path) : span_is(path, route->path))
            return route;
    }
    return NULL;
}

bool data_routes_match(const struct http_request *request) {
    return (span_is(request->method, "GET") || span_is(request->method, "HEAD")) &&
           route_of(request->path);
}

void data_routes_serve(struct worker *worker, struct http_exchange *exchange) {
    struct span path = http_exchange_request(exchange)->path;
    const struct data_route *route = route_of(path);
    if (route->work)
        inquiry_start(worker, exchange, route->work, span_after(path, strlen(route->path)));
    else
        route->answer(worker, exchange);
}

bool data_refuse(struct inquiry *inquiry, const char *parameter, const struct error *error) {
    return inquiry_refuse(inquiry, CODE_INVALID_REQUEST, "The parameter %s: %s.", parameter,
                          error->message);
}

static bool expect(struct inquiry *inquiry, const char *const *own) {
    const char *names[PARAMETERS_MAX] = {"since", "from", "to", "has"};
    size_t count = 4;
    while (*own)
        names[count++] = *own++;
    for (size_t i = 0; i < trace_field_count; i++) {
        if (filter_field(span_of(trace_fields[i].name)))
            names[count++] = trace_fields[i].name;
    }
    return inquiry_expect(inquiry, names, count);
}

static bool read_filters(struct inquiry *inquiry, struct filters *filters) {
    struct error error;
    for (const struct field *field = trace_fields; field < trace_fields + trace_field_count;
         field++) {
        const char *value = inquiry_parameter(inquiry, field->name);
        if (value && !filters_add(filters, field, span_of(value), &error))
            return data_refuse(inquiry, field->name, &error);
    }
    for (struct span rest = span_of(inquiry_parameter(inquiry, "has")); rest.len;) {
        struct span name = span_cut(&rest, ',');
        const struct field *field = filter_field(name);
        if (!(field ? filters_add(filters, field, SPAN_NONE, &error)
                    : FAIL(&error, "\"%.*s\" is no label of a trace", SPAN_ARG(name))))
            return data_refuse(inquiry, "has", &error);
    }
    return true;
}

bool data_read_scope(struct inquiry *inquiry, const char *const *own, struct period *period,
                     struct filters *filters) {
    return expect(inquiry, own) && inquiry_period(inquiry, US_PER_DAY, period) &&
           read_filters(inquiry, filters);
}

bool data_read_either(struct inquiry *inquiry, const char *name, const char *first,
                      const char *second, bool *is_second) {
    const char *value = inquiry_parameter(inquiry, name);
    *is_second = value && strcmp(value, second) == 0;
    return !value || *is_second || strcmp(value, first) == 0 ||
           inquiry_refuse(inquiry, CODE_INVALID_REQUEST, "The parameter %s must be %s or %s.", name,
                          first, second);
}

bool data_read_format(struct inquiry *inquiry, const char *file, bool *is_csv) {
    if (!data_read_either(inquiry, "format", "json", "csv", is_csv))
        return false;
    if (!*is_csv)
        return true;
    struct buf headers = buf_with_limit(KIB);
    buf_printf(&headers,
               "content-type: text/csv; charset=utf-8\r\nx-content-type-options: nosniff\r\n"
               "content-disposition: attachment; filename=\"%s\"\r\ncache-control: no-store\r\n",
               file);
    inquiry->headers = arena_copy(&inquiry->arena, buf_span(&headers)).at;
    inquiry->body.failed |= headers.failed;
    buf_free(&headers);
    return true;
}
