#include "features/telemetry/otlp_span.h"

#include <math.h>
#include <stdlib.h>

#include "core/trace/request_id.h"
#include "lib/base/text.h"

/* One string that is not UTF-8 makes a collector refuse the whole request. */
static void add_utf8(struct buf *out, struct span text) {
    if (text_is_utf8(text))
        buf_add(out, text);
    else
        text_add_printable(out, text);
}

void otlp_add_string(struct buf *out, uint64_t field, struct span text) {
    size_t start = proto_open(out, field);
    add_utf8(out, text);
    wire_close(out, start);
}

struct pair {
    size_t whole, value;
};

static struct pair open_pair(struct buf *out, uint64_t field, const char *prefix, const char *key) {
    struct pair pair = {.whole = proto_open(out, field)};
    size_t name = proto_open(out, PAIR_KEY);
    buf_add_text(out, prefix);
    buf_add_text(out, key);
    wire_close(out, name);
    pair.value = proto_open(out, PAIR_VALUE);
    return pair;
}

static void close_pair(struct buf *out, struct pair pair) {
    wire_close(out, pair.value);
    wire_close(out, pair.whole);
}

void otlp_put_text(const struct attributes *a, const char *key, struct span text) {
    if (text.len == 0)
        return;
    struct pair pair = open_pair(a->out, a->field, a->prefix, key);
    otlp_add_string(a->out, ANY_TEXT, text);
    close_pair(a->out, pair);
}

void otlp_put_number(const struct attributes *a, const char *key, uint64_t type, int64_t number) {
    if (number < 0)
        return;
    struct pair pair = open_pair(a->out, a->field, a->prefix, key);
    proto_add_number(a->out, type, (uint64_t)number);
    close_pair(a->out, pair);
}

void otlp_put_real(const struct attributes *a, const char *key, double real) {
    uint64_t bits;
    if (!(real >= 0 && isfinite(real)))
        return;
    memcpy(&bits, &real, sizeof bits);
    struct pair pair = open_pair(a->out, a->field, a->prefix, key);
    proto_add_fixed64(a->out, ANY_REAL, bits);
    close_pair(a->out, pair);
}

static void add_element(struct buf *out, struct span text) {
    size_t start = proto_open(out, ARRAY_VALUES);
    otlp_add_string(out, ANY_TEXT, text);
    wire_close(out, start);
}

static void put_list(const struct attributes *a, const struct field *field, const void *owner) {
    struct span words =
        field->type == FIELD_WORDS ? FIELD_VALUE(struct span, field, owner) : SPAN_NONE;
    unsigned bits = field->type == FIELD_BITS ? FIELD_VALUE(unsigned, field, owner) : 0;
    if (!words.len && !bits)
        return;
    struct pair pair = open_pair(a->out, a->field, a->prefix, field->name);
    size_t start = proto_open(a->out, ANY_ARRAY);
    while (words.len)
        add_element(a->out, span_cut(&words, ','));
    for (size_t i = 0; i < field->name_count; i++)
        if (bits >> i & 1)
            add_element(a->out, span_of(field->names[i]));
    wire_close(a->out, start);
    close_pair(a->out, pair);
}

static void put_field(const struct attributes *a, const struct field *field, const void *owner) {
    const char *key = field->name;
    char id[REQUEST_ID_TEXT_SIZE];
    switch (field->type) {
    case FIELD_ID:
        otlp_put_text(a, key, request_id_format(FIELD_VALUE(int64_t, field, owner), id));
        break;
    case FIELD_TEXT:
        otlp_put_text(a, key, FIELD_VALUE(struct span, field, owner));
        break;
    case FIELD_COUNT:
        otlp_put_number(a, key, ANY_INT, FIELD_VALUE(int64_t, field, owner));
        break;
    case FIELD_MICROS:
    case FIELD_NANOS:
        otlp_put_real(a, key,
                      (double)FIELD_VALUE(int64_t, field, owner) /
                          (field->type == FIELD_MICROS ? 1e3 : 1e6));
        break;
    case FIELD_INT:
        otlp_put_number(a, key, ANY_INT, FIELD_VALUE(int, field, owner));
        break;
    case FIELD_ENUM:
        if ((size_t)FIELD_VALUE(int, field, owner) < field->name_count)
            otlp_put_text(a, key, span_of(field->names[FIELD_VALUE(int, field, owner)]));
        break;
    case FIELD_BOOL:
        otlp_put_number(a, key, ANY_BOOL, FIELD_VALUE(bool, field, owner));
        break;
    case FIELD_REAL:
        otlp_put_real(a, key, FIELD_VALUE(double, field, owner));
        break;
    case FIELD_WORDS:
    case FIELD_BITS:
        put_list(a, field, owner);
        break;
    default:
        break;
    }
}

void otlp_put_fields(struct buf *out, const char *prefix, const struct field *fields, size_t count,
                     const void *owner) {
    for (const struct field *field = fields; field < fields + count; field++)
        if (field->use != FIELD_INTERNAL)
            put_field(&(struct attributes){out,
                                           field->use == FIELD_STAGE ? "pacer.stages." : prefix,
                                           SPAN_ATTRIBUTES},
                      field, owner);
}

void otlp_mark_failed(struct buf *out, struct span type) {
    otlp_put_text(&(struct attributes){out, "", SPAN_ATTRIBUTES}, "error.type", type);
    size_t start = proto_open(out, SPAN_STATUS);
    otlp_add_string(out, STATUS_MESSAGE, type);
    proto_add_number(out, STATUS_CODE, STATUS_ERROR);
    wire_close(out, start);
}

/* From 16 hex digits; 0 if there are fewer. */
static uint64_t id_of(struct span hex) {
    char digits[17] = {0};
    if (hex.len < 16)
        return 0;
    memcpy(digits, hex.at, 16);
    return htobe64(strtoull(digits, NULL, 16));
}

static uint64_t new_id(struct random *ids) {
    return random_next(ids) | 1; /* never 0 */
}

struct span_place otlp_place_call(int64_t call_id, struct span trace_id, struct span parent_span_id,
                                  struct random *ids) {
    struct span_place place = {{id_of(trace_id), id_of(span_after(trace_id, 16))},
                               .parent = id_of(parent_span_id)};
    *ids = (struct random){(uint64_t)call_id};
    if (!trace_id.at) {
        place.trace_id[0] = htobe64((uint64_t)call_id);
        place.trace_id[1] = new_id(ids);
    }
    place.id = new_id(ids);
    return place;
}

struct span_place otlp_place_run(int64_t anchor, struct span trace_id, struct span parent_span_id,
                                 struct random *ids) {
    struct span_place place = otlp_place_call(anchor, trace_id, parent_span_id, ids);
    *ids = (struct random){place.id};
    place.id = new_id(ids);
    return place;
}

struct span_place otlp_place_under(const struct span_place *parent, struct random *ids) {
    return (struct span_place){{parent->trace_id[0], parent->trace_id[1]}, new_id(ids), parent->id};
}

static void add_id(struct buf *out, uint64_t field, const uint64_t *words, size_t count) {
    proto_add_bytes(out, field, (struct span){(const char *)words, count * sizeof *words});
}

size_t otlp_open_span(struct buf *out, const struct span_place *place, int kind,
                      const char *operation, struct span subject, int64_t start_us,
                      int64_t end_us) {
    size_t start = proto_open(out, SPANS);
    add_id(out, SPAN_TRACE_ID, place->trace_id, 2);
    add_id(out, SPAN_ID, &place->id, 1);
    if (place->parent)
        add_id(out, SPAN_PARENT_ID, &place->parent, 1);
    size_t name = proto_open(out, SPAN_NAME);
    buf_add_text(out, operation);
    if (subject.len)
        buf_add_char(out, ' ');
    add_utf8(out, subject);
    wire_close(out, name);
    proto_add_number(out, SPAN_KIND, (uint64_t)kind);
    proto_add_fixed64(out, SPAN_START, (uint64_t)start_us * 1000);
    proto_add_fixed64(out, SPAN_END, (uint64_t)end_us * 1000);
    otlp_put_text(&(struct attributes){out, "", SPAN_ATTRIBUTES}, "gen_ai.operation.name",
                  span_of(operation));
    return start;
}
