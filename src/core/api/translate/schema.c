/* Rewrites a caller's JSON schema in the subset that an API takes. */
#include "core/api/translate/encode.h"
#include "core/api/translate/translate.h"
#include "lib/json/write.h"

#define HOLD_BY_NAME NAMES("properties", "$defs", "definitions")
#define HOLD_SCHEMAS                                                                               \
    NAMES("items", "prefixItems", "anyOf", "allOf", "oneOf", "additionalProperties")
#define COMMON_FORMATS                                                                             \
    NAMES("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6",     \
          "uuid")

typedef bool schema_test(const struct jnode *schema);

static bool any_schema(const struct jnode *schema, schema_test *test) {
    bool found = jnode_has_type(schema, J_OBJECT) && test(schema);
    JNODE_EACH(element, schema)
        found = found || any_schema(element, test);
    JNODE_EACH_KEY(key, schema) {
        JNODE_EACH_KEY(name, is_one_of(key, HOLD_BY_NAME) ? jnode_value(key) : NULL)
            found = found || any_schema(jnode_value(name), test);
        found = found || (is_one_of(key, HOLD_SCHEMAS) && any_schema(jnode_value(key), test));
    }
    return found;
}

static bool describes_object(const struct jnode *schema) {
    const struct jnode *type = jnode_get(schema, "type");
    bool does = jnode_is(type, "object") || jnode_get(schema, "properties");
    JNODE_EACH(one, type)
        does |= jnode_is(one, "object");
    return does;
}

static bool is_open(const struct jnode *schema) {
    const struct jnode *more = jnode_get(schema, "additionalProperties");
    return more ? more->type != J_FALSE
                : describes_object(schema) && !jnode_get(schema, "properties");
}

static bool has_optional(const struct jnode *schema) {
    return jnode_length(jnode_get(schema, "required")) <
           jnode_length(jnode_get(schema, "properties"));
}

bool llm_schema_is_open(const struct jnode *schema) {
    return any_schema(schema, is_open);
}

bool llm_schema_has_optional(const struct jnode *schema) {
    return any_schema(schema, has_optional);
}

static bool is_taken(const struct schema_rules *rules, const struct jnode *key) {
    if (rules->has_few_bounds && jnode_is(key, "minItems"))
        return jnode_count(jnode_value(key)) <= 1;
    if (rules->has_few_bounds && jnode_is(key, "format"))
        return is_one_of(jnode_value(key), COMMON_FORMATS);
    return !rules->keywords || is_one_of(key, rules->keywords);
}

/* The values of the keywords which, if they are not taken, have another that says nearly the same.
 */
struct stand_ins {
    const struct jnode *one_of, *constant;
};

static struct stand_ins stand_ins_of(const struct jnode *schema) {
    return (struct stand_ins){jnode_get(schema, "anyOf") ? NULL : jnode_get(schema, "oneOf"),
                              jnode_get(schema, "enum") ? NULL : jnode_get(schema, "const")};
}

static bool is_written(const struct schema_rules *rules, struct stand_ins stand_ins,
                       const struct jnode *key) {
    return is_taken(rules, key) || jnode_value(key) == stand_ins.one_of ||
           jnode_value(key) == stand_ins.constant;
}

/* The model can still read the keywords that the API would refuse. */
static void add_description(const struct jnode *schema, struct span first,
                            const struct schema_rules *rules, struct buf *out) {
    struct span own = jnode_inner(jnode_get(schema, "description"));
    struct stand_ins stand_ins = stand_ins_of(schema);
    size_t before = out->len;
    add_fixed(out, "'description':'");
    size_t start = out->len;
    buf_add(out, first);
    buf_add_text(out, first.len && own.len ? "\\n\\n" : "");
    buf_add(out, own);
    JNODE_EACH_KEY(key, schema) {
        if (is_written(rules, stand_ins, key) ||
            is_one_of(key, NAMES("description", "$schema", "$id", "$comment")))
            continue;
        buf_printf(out, "%s%.*s: ", out->len > start ? "\\n" : "", SPAN_ARG(jnode_inner(key)));
        jwrite_inner(out, jnode_raw(jnode_value(key)));
    }
    if (out->len == start)
        out->len = before;
    else
        buf_add_char(out, '"');
}

static void add_inner(const struct jnode *schema, const struct schema_rules *rules,
                      struct buf *out);

static void add_keyword(const struct jnode *key, const struct schema_rules *rules,
                        struct buf *out) {
    const struct jnode *value = jnode_value(key);
    if (!is_taken(rules, key) && jnode_is(key, "const")) {
        add_key(out, "enum");
        buf_printf(out, "[%.*s]", SPAN_ARG(jnode_raw(value)));
        return;
    }
    add_comma(out);
    buf_add(out, is_taken(rules, key) ? jnode_raw(key) : SPAN("\"anyOf\""));
    buf_add_char(out, ':');
    if (is_one_of(key, HOLD_SCHEMAS)) {
        add_inner(value, rules, out);
    } else if (value->type == J_OBJECT && is_one_of(key, HOLD_BY_NAME)) {
        buf_add_char(out, '{');
        JNODE_EACH_KEY(name, value) {
            add_comma(out);
            buf_add(out, jnode_raw(name));
            buf_add_char(out, ':');
            add_inner(jnode_value(name), rules, out);
        }
        buf_add_char(out, '}');
    } else {
        buf_add(out, jnode_raw(value));
    }
}

/* Ends the object that is open. */
static void add_keywords(const struct jnode *schema, struct span description,
                         const struct schema_rules *rules, struct buf *out) {
    struct stand_ins stand_ins = stand_ins_of(schema);
    bool requires_more = rules->requires_all && has_optional(schema);
    JNODE_EACH_KEY(key, schema)
        if (is_written(rules, stand_ins, key) && !jnode_is(key, "description") &&
            !(requires_more && jnode_is(key, "required")))
            add_keyword(key, rules, out);
    add_description(schema, description, rules, out);
    if (rules->closes_objects && (!schema || describes_object(schema)) &&
        !jnode_get(schema, "additionalProperties"))
        add_fixed(out, "'additionalProperties':false");
    if (requires_more) {
        add_fixed(out, "'required':[");
        JNODE_EACH_KEY(name, jnode_get(schema, "properties")) {
            add_comma(out);
            buf_add(out, jnode_raw(name));
        }
        buf_add_char(out, ']');
    }
    buf_add_char(out, '}');
}

static void add_inner(const struct jnode *schema, const struct schema_rules *rules,
                      struct buf *out) {
    if (rules->ref_stands_alone && jnode_is_set(jnode_get(schema, "$ref"))) {
        buf_printf(out, "{\"$ref\":%.*s}", SPAN_ARG(jnode_raw(jnode_get(schema, "$ref"))));
    } else if (schema->type == J_OBJECT) {
        buf_add_char(out, '{');
        add_keywords(schema, SPAN_NONE, rules, out);
    } else if (jnode_first(schema)) {
        buf_add_char(out, '[');
        JNODE_EACH(element, schema) {
            add_comma(out);
            add_inner(element, rules, out);
        }
        buf_add_char(out, ']');
    } else {
        buf_add(out, jnode_raw(schema));
    }
}

void llm_add_schema(const struct jnode *schema, struct span description,
                    const struct schema_rules *rules, const char *name, struct buf *out) {
    bool has_type = jnode_get(schema, "type");
    add_key(out, name);
    if (has_type && !rules && !description.len) {
        buf_add(out, jnode_raw(schema));
        return;
    }
    buf_add_text(out, has_type ? "{" : "{\"type\":\"object\"");
    if (is_empty(schema))
        add_fixed(out, "'properties':{}");
    add_keywords(is_empty(schema) ? NULL : schema, description,
                 rules ? rules : &(struct schema_rules){0}, out);
}

void llm_add_enforced_schema(struct llm_request *r, const struct llm_tool *tool,
                             struct span description, const struct schema_rules *rules,
                             const char *name, struct buf *out) {
    const struct jnode *schema = tool ? tool->schema : r->format.schema;
    size_t start = out->len;
    llm_add_schema(schema, description, rules, name, out);
    struct span sent = span_after(buf_span(out), start);
    span_cut(&sent, ':');
    contract_add_schema(&r->translation->translator->contract, tool ? tool->name : SPAN_NONE,
                        jnode_raw(schema), sent);
}
