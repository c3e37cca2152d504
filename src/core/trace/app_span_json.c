/* Reads OTLP's JSON encoding. As collectors do, it also takes the fields' original names; and ids
 * in base64, which is what a protobuf library writes. Unknown members are passed over. */
#include <openssl/crypto.h>

#include "core/trace/app_span.h"
#include "core/trace/otlp_fields.h"
#include "lib/base/arena.h"
#include "lib/base/base64.h"
#include "lib/base/text.h"
#include "lib/json/node.h"

enum { DEPTH_MAX = 128 };
/* Too long for any name, even if all of it is escapes. */
#define TEXT_MAX (2 * KIB)

struct reading {
    app_span_visitor *visit;
    void *context;
    struct span tenant;  /* of the present resource */
    struct arena *texts; /* for what had to be decoded: the present span's, or resource's */
    struct buf scratch;
    const char *misshapen; /* the name of a member that is no list of objects */
    bool lacks_memory;
};

static const struct jnode *member(const struct jnode *object, const char *name,
                                  const char *original) {
    const struct jnode *value = jnode_get(object, name);
    return value ? value : jnode_get(object, original);
}

static struct span keep_scratch(struct reading *r) {
    struct span kept = arena_copy(r->texts, buf_span(&r->scratch));
    r->lacks_memory |= r->scratch.failed || !kept.at;
    buf_clear(&r->scratch);
    return kept;
}

static struct span text_of(struct reading *r, const struct jnode *string) {
    struct span inner = jnode_inner(string);
    if (!inner.at || !string->escaped || inner.len > TEXT_MAX)
        return inner;
    jnode_add_inner(&r->scratch, inner);
    return keep_scratch(r);
}

static struct span id_of(struct reading *r, const struct jnode *string, size_t len) {
    char digits[2 * TRACE_ID_BYTES + 1] = "";
    unsigned char bytes[TRACE_ID_BYTES];
    struct span text = text_of(r, string);
    if (!text.len || text.len > 2 * len)
        return SPAN_NONE;
    memcpy(digits, text.at, text.len);
    if (strspn(digits, "0123456789abcdefABCDEF") == 2 * len &&
        OPENSSL_hexstr2buf_ex(bytes, len, NULL, digits, '\0'))
        buf_add(&r->scratch, (struct span){(const char *)bytes, len});
    else
        (void)!base64_add_decoded(&r->scratch, text); /* or else it is empty */
    return keep_scratch(r);
}

/* A number, or the same in a string. */
static uint64_t time_of(const struct jnode *value) {
    struct span text = jnode_has_type(value, J_STRING) ? jnode_inner(value) : jnode_raw(value);
    int64_t ns;
    double rough;
    if (span_to_count(text, &ns))
        return (uint64_t)ns;
    return span_to_double(text, &rough) && rough > 0 && rough < 9e18 ? (uint64_t)rough : 0;
}

static void read_attributes(struct reading *r, const struct jnode *owner, struct span *attributes) {
    JNODE_EACH(pair, jnode_get(owner, "attributes")) {
        int key = jnode_index(jnode_get(pair, "key"), span_attribute_names, ATTRIBUTE_COUNT);
        if (key != NONE)
            attributes[key] =
                text_of(r, member(jnode_get(pair, "value"), "stringValue", "string_value"));
    }
}

static void read_span(struct reading *r, const struct jnode *object) {
    const struct jnode *code = jnode_get(jnode_get(object, "status"), "code");
    struct arena texts = arena_with_limit(8 * (size_t)object->len + MIB);
    r->texts = &texts;
    struct app_span span = {
        id_of(r, member(object, "traceId", "trace_id"), TRACE_ID_BYTES),
        id_of(r, member(object, "spanId", "span_id"), SPAN_ID_BYTES),
        id_of(r, member(object, "parentSpanId", "parent_span_id"), SPAN_ID_BYTES),
        text_of(r, jnode_get(object, "name")),
        time_of(member(object, "startTimeUnixNano", "start_time_unix_nano")),
        time_of(member(object, "endTimeUnixNano", "end_time_unix_nano")),
        jnode_count(code) == STATUS_ERROR || jnode_is(code, "STATUS_CODE_ERROR"),
        .attributes[ATTRIBUTE_TENANT] = r->tenant};
    read_attributes(r, object, span.attributes);
    if (!r->lacks_memory)
        r->visit(r->context, &span);
    r->texts = NULL;
    arena_free(&texts);
}

static void read_each(struct reading *r, const struct jnode *owner, const char *name,
                      const char *original,
                      void (*read)(struct reading *r, const struct jnode *object)) {
    const struct jnode *list = member(owner, name, original);
    if (jnode_is_set(list) && !jnode_has_type(list, J_ARRAY))
        r->misshapen = name;
    JNODE_EACH(object, list) {
        if (!jnode_has_type(object, J_OBJECT))
            r->misshapen = name;
        if (!r->misshapen && !r->lacks_memory)
            read(r, object);
    }
}

static void read_scope(struct reading *r, const struct jnode *object) {
    read_each(r, object, "spans", "spans", read_span);
}

static void read_resource(struct reading *r, const struct jnode *object) {
    struct span attributes[ATTRIBUTE_COUNT] = {0};
    struct arena texts = arena_with_limit(8 * (size_t)object->len + MIB);
    r->texts = &texts;
    read_attributes(r, jnode_get(object, "resource"), attributes);
    r->texts = NULL;
    r->tenant = attributes[ATTRIBUTE_TENANT];
    read_each(r, object, "scopeSpans", "scope_spans", read_scope);
    arena_free(&texts);
}

bool app_spans_read_json(struct span body, app_span_visitor *visit, void *context,
                         struct error *error) {
    struct reading r = {visit, context, .scratch = buf_with_limit(4 * TEXT_MAX)};
    struct jdoc doc = {.max_depth = DEPTH_MAX};
    const struct jnode *root = jdoc_scan(&doc, text_skip_bom(body));
    bool is_object = jnode_has_type(root, J_OBJECT);
    read_each(&r, root, "resourceSpans", "resource_spans", read_resource);
    if (!root)
        error_format(error, "it is not valid JSON: %s, at byte %zu", doc.problem,
                     doc.problem_offset);
    else if (r.misshapen)
        error_format(error, "\"%s\" must be a list of objects", r.misshapen);
    else
        error_format(error, is_object ? "out of memory" : "it must be a JSON object");
    jdoc_free(&doc);
    buf_free(&r.scratch);
    return is_object && !r.misshapen && !r.lacks_memory;
}
