/* Reads OTLP's binary encoding. A field that is unknown, or of another type, is passed over. */
#include "core/trace/app_span.h"
#include "core/trace/otlp_fields.h"
#include "core/trace/protobuf.h"

struct reading {
    app_span_visitor *visit;
    void *context;
    struct span tenant; /* of the present resource */
    bool is_damaged;
};

static bool next_field(struct reading *r, struct span *message, struct wire_value *field) {
    if (r->is_damaged || !message->len)
        return false;
    r->is_damaged = !proto_take(message, field);
    return !r->is_damaged;
}

static void read_attribute(struct reading *r, struct span pair, struct span *attributes) {
    int key = NONE;
    struct span value = SPAN_NONE;
    for (struct wire_value field; next_field(r, &pair, &field);)
        if (field.tag == PAIR_KEY)
            key = span_index(field.bytes, span_attribute_names, ATTRIBUTE_COUNT);
        else if (field.tag == PAIR_VALUE)
            value = field.bytes;
    if (key != NONE)
        attributes[key] = proto_find(value, ANY_TEXT).bytes;
}

static void read_span(struct reading *r, struct span message) {
    struct app_span span = {.attributes[ATTRIBUTE_TENANT] = r->tenant};
    struct span *const texts[] = {[SPAN_TRACE_ID] = &span.trace_id,
                                  [SPAN_ID] = &span.id,
                                  [SPAN_PARENT_ID] = &span.parent_id,
                                  [SPAN_NAME] = &span.name};
    for (struct wire_value field; next_field(r, &message, &field);) {
        if (field.tag < COUNT(texts) && texts[field.tag])
            *texts[field.tag] = field.bytes;
        else if (field.tag == SPAN_START)
            span.start_ns = field.number;
        else if (field.tag == SPAN_END)
            span.end_ns = field.number;
        else if (field.tag == SPAN_ATTRIBUTES)
            read_attribute(r, field.bytes, span.attributes);
        else if (field.tag == SPAN_STATUS)
            span.has_failed = proto_find(field.bytes, STATUS_CODE).number == STATUS_ERROR;
    }
    if (!r->is_damaged)
        r->visit(r->context, &span);
}

static void read_each(struct reading *r, struct span message, uint64_t tag,
                      void (*read)(struct reading *r, struct span message)) {
    for (struct wire_value field; next_field(r, &message, &field);)
        if (field.tag == tag && field.bytes.at)
            read(r, field.bytes);
}

static void read_scope(struct reading *r, struct span message) {
    read_each(r, message, SPANS, read_span);
}

static void read_resource(struct reading *r, struct span message) {
    struct span attributes[ATTRIBUTE_COUNT] = {0};
    struct span resource = proto_find(message, RESOURCE).bytes;
    for (struct wire_value field; next_field(r, &resource, &field);)
        if (field.tag == RESOURCE_ATTRIBUTES)
            read_attribute(r, field.bytes, attributes);
    r->tenant = attributes[ATTRIBUTE_TENANT];
    read_each(r, message, SCOPE_SPANS, read_scope);
}

bool app_spans_read_protobuf(struct span body, app_span_visitor *visit, void *context,
                             struct error *error) {
    struct reading r = {visit, .context = context};
    read_each(&r, body, REQUEST_RESOURCE_SPANS, read_resource);
    return !r.is_damaged || FAIL(error, "it is not valid protobuf, or it is cut short");
}
