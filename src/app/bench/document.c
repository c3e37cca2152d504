#include "app/bench/document.h"

#include <math.h>
#include <stdio.h>

#include "lib/base/text.h"
#include "lib/json/values.h"

json_t *document_text(struct span text) {
    if (!text.at)
        return json_null();
    if (text_is_utf8(text))
        return json_stringn(text.at, text.len);
    struct buf escaped = buf_with_limit(MIB);
    text_add_printable(&escaped, text);
    json_t *string = json_string(buf_text(&escaped));
    buf_free(&escaped);
    return string;
}

json_t *document_number(double number) {
    if (!isfinite(number))
        return json_null();
    bool is_whole = number == floor(number) && fabs(number) < 0x1p53;
    return is_whole ? json_integer((json_int_t)number) : json_real(number);
}

void document_set_number(json_t *object, const char *name, double number) {
    json_object_set_new(object, name, document_number(number));
}

const json_t *document_at(const json_t *object, const char *path) {
    for (struct span rest = span_of(path); rest.len;) {
        char name[IDENTIFIER_MAX + 1];
        struct span step = span_cut(&rest, '.');
        snprintf(name, sizeof name, "%.*s", SPAN_ARG(step));
        object = json_object_get(object, name);
    }
    return object;
}

double document_number_at(const json_t *object, const char *path) {
    const json_t *value = document_at(object, path);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *document_text_at(const json_t *object, const char *path) {
    const char *text = json_string_value(document_at(object, path));
    return text ? text : "";
}

void document_write(struct buf *out, const json_t *value, int indent) {
    json_add(out, value, JSON_ENCODE_ANY | JSON_INDENT(indent));
}
