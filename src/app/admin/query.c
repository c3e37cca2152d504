#include "app/admin/query.h"

#include "lib/base/text.h"
#include "services/store/period.h"

enum { PARAMETERS_MAX = 16 + FIELD_TAG_END };

/* Apps set a call's headers once for a client, so the later ones may come too, to no effect. */
const char *const caller_names[] = {"tenant", "workflow",   "role",       "user",
                                    "tier",   "risk",       "run",        "difficulty",
                                    "status", "elapsed-ms", "deadline-ms"};

struct span query_decode(struct handler *h, struct span encoded, bool in_query) {
    char text[IDENTIFIER_MAX];
    size_t len = 0;
    while (encoded.len && len < sizeof text) {
        bool is_space = in_query && encoded.at[0] == '+';
        char c = text_take_percent_decoded(&encoded);
        text[len++] = (char)(is_space ? ' ' : c);
    }
    struct span name = {text, len};
    return !encoded.len && text_is_identifier(name) ? arena_copy(&h->arena, name) : SPAN_NONE;
}

bool query_read(struct handler *h, const char *const *names, size_t count, bool may_be_empty,
                struct span *given) {
    for (struct span rest = h->query; rest.len;) {
        struct span value = span_cut(&rest, '&');
        int name = span_index(span_cut(&value, '='), names, count);
        if (name == NONE || given[name].at)
            return false;
        given[name] = query_decode(h, value, true);
        if (!given[name].at && (value.len || !may_be_empty))
            return false;
    }
    return true;
}

bool query_read_caller(struct handler *h,
                       bool (*take)(struct handler *h, int name, struct span value)) {
    const struct http_head *head = h->request->head;
    for (size_t i = 0; i < head->header_count; i++) {
        struct span header = head->headers[i].name;
        if (!span_starts(header, "x-pacer-"))
            continue;
        int name =
            span_index(span_after(header, strlen("x-pacer-")), caller_names, COUNT(caller_names));
        if (name == NONE)
            return handler_refuse(h, CODE_INVALID_REQUEST, "The header %.*s is unknown. Remove it.",
                                  SPAN_ARG(span_head(header, 80)));
        if (name < CALLER_NAME_COUNT && !take(h, name, head->headers[i].value))
            return false;
    }
    return true;
}

static const char *decode(struct handler *h, struct span name, struct span encoded) {
    const char *value = query_decode(h, encoded, true).at;
    if (encoded.len && !value)
        handler_refuse(h, CODE_INVALID_REQUEST,
                       "The parameter %.*s must be UTF-8 text of at most %d bytes, without control "
                       "characters.",
                       SPAN_ARG(name), IDENTIFIER_MAX);
    return value;
}

bool query_expect(struct handler *h, const char *const *names, size_t count) {
    for (struct span rest = h->query; rest.len;) {
        struct span value = span_cut(&rest, '&'), name = span_cut(&value, '=');
        if (name.len == 0 || span_index(name, names, count) != NONE) {
            decode(h, name, value);
            continue;
        }
        struct spelling spelling = {.word = name};
        for (size_t i = 0; i < count; i++)
            spelling_offer(&spelling, names[i]);
        return handler_refuse(h, CODE_INVALID_REQUEST, "The parameter %.*s is unknown%s%s%s",
                              SPAN_ARG(text_clip(name, 80)),
                              spelling.best ? "; did you mean " : ". Remove it.",
                              spelling.best ? spelling.best : "", spelling.best ? "?" : "");
    }
    return !h->is_refused;
}

const char *query_get(struct handler *h, const char *name) {
    for (struct span rest = h->query; rest.len;) {
        struct span value = span_cut(&rest, '&');
        if (span_is(span_cut(&value, '='), name))
            return decode(h, span_of(name), value);
    }
    return NULL;
}

bool query_period(struct handler *h, int64_t default_length_us, struct period *period) {
    struct period_words words = {query_get(h, "since"), query_get(h, "from"), query_get(h, "to"),
                                 ""};
    struct error error;
    if (!period_choose(&words, default_length_us, period, &error))
        return handler_refuse(h, CODE_INVALID_REQUEST, "%s.", error.message);
    return !h->is_refused;
}

bool query_refuse(struct handler *h, const char *parameter, const struct error *error) {
    return handler_refuse(h, CODE_INVALID_REQUEST, "The parameter %s: %s.", parameter,
                          error->message);
}

static bool expect(struct handler *h, const char *const *own) {
    const char *names[PARAMETERS_MAX] = {"since", "from", "to", "has"};
    size_t count = 4;
    while (*own)
        names[count++] = *own++;
    for (size_t i = 0; i < trace_field_count; i++) {
        if (filter_field(span_of(trace_fields[i].name)))
            names[count++] = trace_fields[i].name;
    }
    return query_expect(h, names, count);
}

static bool read_filters(struct handler *h, struct filters *filters) {
    struct error error;
    for (const struct field *field = trace_fields; field < trace_fields + trace_field_count;
         field++) {
        const char *value = query_get(h, field->name);
        if (value && !filters_add(filters, field, span_of(value), &error))
            return query_refuse(h, field->name, &error);
    }
    for (struct span rest = span_of(query_get(h, "has")); rest.len;) {
        struct span name = span_cut(&rest, ',');
        const struct field *field = filter_field(name);
        if (!(field ? filters_add(filters, field, SPAN_NONE, &error)
                    : FAIL(&error, "\"%.*s\" is no label of a trace", SPAN_ARG(name))))
            return query_refuse(h, "has", &error);
    }
    return true;
}

bool query_scope(struct handler *h, const char *const *own, struct period *period,
                 struct filters *filters) {
    return expect(h, own) && query_period(h, US_PER_DAY, period) && read_filters(h, filters);
}

bool query_either(struct handler *h, const char *name, const char *first, const char *second,
                  bool *is_second) {
    const char *value = query_get(h, name);
    *is_second = value && strcmp(value, second) == 0;
    return !value || *is_second || strcmp(value, first) == 0 ||
           handler_refuse(h, CODE_INVALID_REQUEST, "The parameter %s must be %s or %s.", name,
                          first, second);
}

bool query_format(struct handler *h, const char *file, bool *is_csv) {
    if (!query_either(h, "format", "json", "csv", is_csv))
        return false;
    if (*is_csv)
        handler_format_headers(
            h,
            "content-type: text/csv; charset=utf-8\r\nx-content-type-options: nosniff\r\n"
            "content-disposition: attachment; filename=\"%s\"\r\ncache-control: no-store\r\n",
            file);
    return true;
}
