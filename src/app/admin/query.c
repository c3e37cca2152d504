#include "app/admin/query.h"

#include <inttypes.h>

#include "lib/base/memory.h"
#include "lib/base/text.h"
#include "services/store/period.h"

enum { PARAMETERS_MAX = 16 + FIELD_TAG_END };
#define JSON_BODY_MAX (64 * KIB)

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

/* `what` is the name's kind, with its article. */
static bool refuse_unknown(struct handler *h, const char *what, const char *quote, struct span name,
                           const char *const *names, size_t count) {
    struct spelling spelling = {.word = name};
    for (size_t i = 0; i < count; i++)
        spelling_offer(&spelling, names[i]);
    struct error advice = {". Remove it."};
    if (spelling.best)
        error_format(&advice, "; did you mean %s%s%s?", quote, spelling.best, quote);
    return handler_refuse(h, CODE_INVALID_REQUEST, "%s %s%.*s%s is unknown%s", what, quote,
                          SPAN_ARG(text_clip(name, 80)), quote, advice.message);
}

bool query_expect(struct handler *h, const char *const *names, size_t count) {
    for (struct span rest = h->query; rest.len;) {
        struct span value = span_cut(&rest, '&'), name = span_cut(&value, '=');
        if (name.len && span_index(name, names, count) == NONE)
            return refuse_unknown(h, "The parameter", "", name, names, count);
        decode(h, name, value);
    }
    return !h->is_refused;
}

static bool expect_members(struct handler *h, const char *const *names, size_t count) {
    const char *name;
    json_t *value;
    json_object_foreach(h->json, name, value) {
        if (span_index(span_of(name), names, count) == NONE)
            return refuse_unknown(h, "The member", "\"", span_of(name), names, count);
    }
    return true;
}

bool query_read_body(struct handler *h, const char *const *names, size_t count) {
    struct span text = span_trim(h->request->body);
    if (text.len > JSON_BODY_MAX)
        return handler_refuse(h, CODE_BODY_TOO_LARGE, "The body of this route is at most 64 KiB.");
    json_error_t problem = {0};
    h->json =
        text.len ? json_loadb(text.at, text.len, JSON_REJECT_DUPLICATES, &problem) : json_object();
    if (memory_lacked())
        return handler_out_of_memory(h);
    if (!h->json)
        return handler_refuse(
            h, CODE_INVALID_REQUEST,
            "The body is not valid JSON, or has a member twice (line %d, column %d).", problem.line,
            problem.column);
    if (!json_is_object(h->json))
        return handler_refuse(h, CODE_INVALID_REQUEST, "The body must be a JSON object.");
    return !names || expect_members(h, names, count);
}

bool query_count(struct handler *h, const char *name, int64_t least, int64_t most, int64_t *count) {
    const char *text = query_get(h, name);
    return !text || (span_to_count(span_of(text), count) && *count >= least && *count <= most) ||
           handler_refuse(h, CODE_INVALID_REQUEST, "%s must be from %" PRId64 " to %" PRId64 ".",
                          name, least, most);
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
