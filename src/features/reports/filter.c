#include "features/reports/filter.h"

#include <limits.h>

#include "lib/base/text.h"

const struct field *filter_field(struct span name) {
    const struct field *field = field_named(name);
    if (!field || field->use == FIELD_INTERNAL)
        return NULL;
    bool is_fit = field_is_label(field) || field->type == FIELD_TEXT || field->type == FIELD_BOOL ||
                  field->type == FIELD_BITS;
    return is_fit ? field : NULL;
}

static bool read_choice(struct filter *filter, const char *const *names, size_t count,
                        struct error *error) {
    filter->number = span_index(filter->text, names, count);
    if (filter->number != NONE)
        return true;
    struct buf known = buf_with_limit(KIB);
    for (size_t i = 0; i < count; i++) {
        if (names[i])
            buf_printf(&known, "%s%s", known.len ? ", " : "", names[i]);
    }
    error_format(error, "%s cannot be \"%.*s\"; its values are %s", filter->field->name,
                 SPAN_ARG(text_clip(filter->text, 80)), buf_text(&known));
    buf_free(&known);
    return false;
}

static bool read_value(struct filter *filter, struct error *error) {
    static const char *const truths[] = {"false", "true"};
    const struct field *field = filter->field;
    int64_t number;
    if (field->type == FIELD_BOOL)
        return read_choice(filter, truths, COUNT(truths), error);
    if (field->names)
        return read_choice(filter, field->names, field->name_count, error);
    if (field->type != FIELD_INT)
        return true;
    if (!span_to_count(filter->text, &number) || number > INT_MAX)
        return FAIL(error, "%s must be a whole number", field->name);
    filter->number = (int)number;
    return true;
}

bool filters_add(struct filters *filters, const struct field *field, struct span text,
                 struct error *error) {
    if (filters->count == FILTERS_MAX)
        return FAIL(error, "at most %d filters fit", FILTERS_MAX);
    struct filter filter = {field, text, NONE};
    if (text.at && !read_value(&filter, error))
        return false;
    filters->all[filters->count++] = filter;
    return true;
}

static bool list_holds(struct span list, struct span word) {
    while (list.len) {
        if (span_equal(span_cut(&list, ','), word))
            return true;
    }
    return false;
}

static bool holds(const struct filter *filter, const struct trace *trace) {
    const struct field *field = filter->field;
    bool any = !filter->text.at;
    if (field->type == FIELD_TEXT || field->type == FIELD_WORDS) {
        struct span text = FIELD_VALUE(struct span, field, trace);
        if (any || !text.len)
            return text.len > 0;
        return field->type == FIELD_TEXT ? span_equal(text, filter->text)
                                         : list_holds(text, filter->text);
    }
    if (field->type == FIELD_BOOL)
        return any || FIELD_VALUE(bool, field, trace) == (filter->number == 1);
    if (field->type == FIELD_BITS)
        return FIELD_VALUE(unsigned, field, trace) & (any ? UINT_MAX : 1U << filter->number);
    int number = FIELD_VALUE(int, field, trace);
    return any ? number != NONE : number == filter->number;
}

bool filters_admit(const struct filters *filters, const struct trace *trace) {
    for (size_t i = 0; i < filters->count; i++) {
        if (!holds(&filters->all[i], trace))
            return false;
    }
    return true;
}

struct span filters_value(const struct filters *filters, const char *name) {
    for (size_t i = 0; i < filters->count; i++) {
        if (filters->all[i].text.at && strcmp(filters->all[i].field->name, name) == 0)
            return filters->all[i].text;
    }
    return SPAN_NONE;
}

bool filters_need_traces(const struct filters *filters) {
    for (size_t i = 0; i < filters->count; i++) {
        if (filters->all[i].field->use != FIELD_ROLLED)
            return true;
    }
    return false;
}

bool filters_need_names(const struct filters *filters) {
    for (size_t i = 0; i < filters->count; i++) {
        if (filters->all[i].field->type == FIELD_TEXT)
            return true;
    }
    return false;
}
