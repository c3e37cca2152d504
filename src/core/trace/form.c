#include "core/trace/form.h"

#include <math.h>

#include "core/trace/request_id.h"
#include "lib/base/clock.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

/* Beyond these, the order in which doubles were added up would show. */
enum { SIGNIFICANT_DIGITS = 12 };

void form_add_string(struct buf *out, struct span text) {
    buf_add_char(out, '"');
    while (text.len) {
        uint32_t c;
        size_t len = text_decode(text, &c);
        struct span character = span_head(text, MAX(len, (size_t)1));
        if (len && text_moves_the_cursor(c))
            buf_printf(out, "\\u%04x", c);
        else
            jwrite_inner(out, character);
        text = span_after(text, character.len);
    }
    buf_add_char(out, '"');
}

void form_add_decimal(struct buf *out, double value, int decimals) {
    if (!isfinite(value)) {
        buf_add_text(out, "null");
        return;
    }
    if (fabs(value) >= 1)
        decimals = MAX(MIN(decimals, SIGNIFICANT_DIGITS - 1 - (int)log10(fabs(value))), 0);
    buf_printf(out, "%.*f", decimals, value);
    if (out->failed || decimals == 0)
        return;
    while (out->data[out->len - 1] == '0')
        out->len--;
    out->len -= out->data[out->len - 1] == '.';
}

static bool add_whole(struct buf *out, enum field_type type, int64_t value) {
    if (value < 0)
        return false;
    if (type == FIELD_MICROS)
        buf_add_thousandths(out, value);
    else if (type == FIELD_NANOS)
        form_add_decimal(out, (double)value / NS_PER_MS, 6);
    else
        buf_add_int(out, value);
    return true;
}

static void add_bits(struct buf *out, const struct field *field, unsigned bits, const char *quote) {
    const char *comma = "";
    for (size_t i = 0; i < field->name_count; i++) {
        if (bits & (1U << i)) {
            buf_printf(out, "%s%s%s%s", comma, quote, field->names[i], quote);
            comma = ",";
        }
    }
}

static const char *enum_name(const struct field *field, const void *owner) {
    int position = FIELD_VALUE(int, field, owner);
    return position >= 0 && (size_t)position < field->name_count ? field->names[position] : NULL;
}

bool form_add_plain(struct buf *out, const struct field *field, const void *owner) {
    char text[MAX((int)CLOCK_TEXT_SIZE, (int)REQUEST_ID_TEXT_SIZE)];
    switch (field->type) {
    case FIELD_ID:
        buf_add(out, request_id_format(FIELD_VALUE(int64_t, field, owner), text));
        return true;
    case FIELD_TIME:
        clock_format(request_id_unix_us(FIELD_VALUE(int64_t, field, owner)), text);
        buf_add_text(out, text);
        return true;
    case FIELD_TEXT:
    case FIELD_WORDS:
        buf_add(out, FIELD_VALUE(struct span, field, owner));
        return FIELD_VALUE(struct span, field, owner).at != NULL;
    case FIELD_COUNT:
    case FIELD_MICROS:
    case FIELD_NANOS:
        return add_whole(out, field->type, FIELD_VALUE(int64_t, field, owner));
    case FIELD_INT:
        return add_whole(out, field->type, FIELD_VALUE(int, field, owner));
    case FIELD_ENUM:
        buf_add_text(out, enum_name(field, owner));
        return enum_name(field, owner) != NULL;
    case FIELD_BITS:
        add_bits(out, field, FIELD_VALUE(unsigned, field, owner), "");
        return true;
    case FIELD_BOOL:
        buf_add_text(out, FIELD_VALUE(bool, field, owner) ? "true" : "false");
        return true;
    case FIELD_REAL:
        if (!isfinite(FIELD_VALUE(double, field, owner)))
            return false;
        form_add_decimal(out, FIELD_VALUE(double, field, owner), SIGNIFICANT_DIGITS);
        return true;
    case FIELD_ATTEMPTS:
        buf_add_int(out, (int64_t)((const struct trace *)owner)->attempt_count);
        return true;
    case FIELD_GAPS:
        break;
    }
    return false;
}

void form_add_string_or_null(struct buf *out, struct span text) {
    if (text.at)
        form_add_string(out, text);
    else
        buf_add_text(out, "null");
}

static void add_words(struct buf *out, struct span words) {
    buf_add_char(out, '[');
    while (words.len) {
        form_add_string(out, span_cut(&words, ','));
        buf_add_text(out, words.len ? "," : "");
    }
    buf_add_char(out, ']');
}

static void add_member(struct buf *out, bool first, const struct field *field, const void *owner) {
    buf_printf(out, "%s\"%s\":", first ? "" : ",", field->name);
    form_add_json(out, field, owner);
}

static void add_attempts(struct buf *out, const struct trace *trace) {
    buf_add_char(out, '[');
    for (size_t i = 0; i < trace->attempt_count; i++) {
        buf_add_text(out, i ? ",{" : "{");
        for (size_t j = 0; j < attempt_field_count; j++)
            if (attempt_fields[j].use != FIELD_INTERNAL)
                add_member(out, j == 0, &attempt_fields[j], &trace->attempts[i]);
        buf_add_char(out, '}');
    }
    buf_add_char(out, ']');
}

void form_add_json(struct buf *out, const struct field *field, const void *owner) {
    switch (field->type) {
    case FIELD_ID:
    case FIELD_TIME:
        buf_add_char(out, '"');
        form_add_plain(out, field, owner);
        buf_add_char(out, '"');
        break;
    case FIELD_TEXT:
        form_add_string_or_null(out, FIELD_VALUE(struct span, field, owner));
        break;
    case FIELD_ENUM:
        form_add_string_or_null(out, span_of(enum_name(field, owner)));
        break;
    case FIELD_WORDS:
        add_words(out, FIELD_VALUE(struct span, field, owner));
        break;
    case FIELD_BITS:
        buf_add_char(out, '[');
        add_bits(out, field, FIELD_VALUE(unsigned, field, owner), "\"");
        buf_add_char(out, ']');
        break;
    case FIELD_ATTEMPTS:
        add_attempts(out, owner);
        break;
    default:
        if (!form_add_plain(out, field, owner))
            buf_add_text(out, "null");
    }
}

void form_add_trace(struct buf *out, const struct trace *trace) {
    bool in_stages = false;
    buf_add_char(out, '{');
    for (size_t i = 0; i < trace_field_count; i++) {
        const struct field *field = &trace_fields[i];
        if (field->use == FIELD_INTERNAL)
            continue;
        bool is_stage = field->use == FIELD_STAGE;
        if (is_stage != in_stages)
            buf_add_text(out, is_stage ? ",\"stages\":{" : "}");
        add_member(out, i == 0 || (is_stage && !in_stages), field, trace);
        in_stages = is_stage;
    }
    buf_add_char(out, '}');
}
