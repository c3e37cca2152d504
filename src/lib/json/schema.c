#include <math.h>
#include <stdlib.h>

#include "lib/base/text.h"
#include "lib/json/schema_notes.h"

enum {
    TEXT_MAX = 1 << 20,
    DEPTH_MAX = 128,
    LOOKUPS_MAX = 1 << 21,
    LENIENT_PATTERNS_MAX = 64,
    NAME_SHOWN = 64,
};

enum form {
    ANYTHING,
    A_SCHEMA,
    SCHEMA_LIST,
    SCHEMA_MAP,
    A_REFERENCE,
    TYPES,
    A_LIST,
    NAME_LIST,
    A_COUNT,
    A_NUMBER,
    A_POSITIVE_NUMBER,
    A_BOOLEAN,
    A_PATTERN
};

static const struct rule {
    const char *name;
    enum keyword keyword;
    enum form form;
} rules[] = {
    {"type", K_TYPE, TYPES},
    {"properties", K_PROPERTIES, SCHEMA_MAP},
    {"required", K_REQUIRED, NAME_LIST},
    {"additionalProperties", K_ADDITIONAL_PROPERTIES, A_SCHEMA},
    {"minProperties", K_MIN_PROPERTIES, A_COUNT},
    {"maxProperties", K_MAX_PROPERTIES, A_COUNT},
    {"items", K_ITEMS, A_SCHEMA},
    {"prefixItems", K_PREFIX_ITEMS, SCHEMA_LIST},
    {"minItems", K_MIN_ITEMS, A_COUNT},
    {"maxItems", K_MAX_ITEMS, A_COUNT},
    {"uniqueItems", K_UNIQUE_ITEMS, A_BOOLEAN},
    {"minLength", K_MIN_LENGTH, A_COUNT},
    {"maxLength", K_MAX_LENGTH, A_COUNT},
    {"pattern", K_PATTERN, A_PATTERN},
    {"minimum", K_MINIMUM, A_NUMBER},
    {"maximum", K_MAXIMUM, A_NUMBER},
    {"exclusiveMinimum", K_EXCLUSIVE_MINIMUM, A_NUMBER},
    {"exclusiveMaximum", K_EXCLUSIVE_MAXIMUM, A_NUMBER},
    {"multipleOf", K_MULTIPLE_OF, A_POSITIVE_NUMBER},
    {"enum", K_ENUM, A_LIST},
    {"const", K_CONST, ANYTHING},
    {"allOf", K_ALL_OF, SCHEMA_LIST},
    {"anyOf", K_ANY_OF, SCHEMA_LIST},
    {"oneOf", K_ONE_OF, SCHEMA_LIST},
    {"not", K_NOT, A_SCHEMA},
    {"$ref", K_REF, A_REFERENCE},
    {"$defs", K_DEFS, SCHEMA_MAP},
    {"definitions", K_DEFS, SCHEMA_MAP},
    {"$schema", K_ANNOTATION, ANYTHING},
    {"$comment", K_ANNOTATION, ANYTHING},
    {"title", K_ANNOTATION, ANYTHING},
    {"description", K_ANNOTATION, ANYTHING},
    {"default", K_ANNOTATION, ANYTHING},
    {"examples", K_ANNOTATION, ANYTHING},
    {"deprecated", K_ANNOTATION, ANYTHING},
    {"readOnly", K_ANNOTATION, ANYTHING},
    {"writeOnly", K_ANNOTATION, ANYTHING},
};

/* Schemas wait in a queue, so that a long chain of references needs no deep stack. */
struct compiler {
    struct schema *schema;
    bool is_lenient;
    const struct jnode *queue;
    int64_t lookups, patterns;
    struct buf text, token;
    struct error detail;
};

static bool contains(const struct jnode *outer, const struct jnode *node) {
    return node >= outer && node < outer + outer->size;
}

/* Adds one step of the path from `outer` to `node`, and returns where that leads. */
static const struct jnode *add_step(const struct jnode *outer, const struct jnode *node,
                                    struct buf *path) {
    size_t index = 0;
    buf_add_char(path, '/');
    JNODE_EACH_KEY(key, outer) {
        if (contains(jnode_value(key), node)) {
            text_add_printable(path, text_clip(jnode_inner(key), NAME_SHOWN));
            return jnode_value(key);
        }
    }
    JNODE_EACH(element, outer) {
        if (contains(element, node)) {
            buf_add_int(path, (int64_t)index);
            return element;
        }
        index++;
    }
    return node;
}

void schema_describe(const struct schema *schema, const struct jnode *node, const char *before,
                     const char *after, struct error *error) {
    struct buf path = buf_with_limit(sizeof error->message / 2);
    for (const struct jnode *at = schema->root; at != node;)
        at = add_step(at, node, &path);
    error_format(error, "%s#%.*s%s", before, SPAN_ARG(buf_span(&path)), after);
    buf_free(&path);
}

static bool is_schema(const struct jnode *node) {
    return node && (node->type == J_OBJECT || node->type == J_TRUE || node->type == J_FALSE);
}

static bool enqueue(struct compiler *c, const struct jnode *node) {
    if (!is_schema(node))
        return false;
    struct note *note = schema_note(c->schema, node);
    if (!note->is_queued) {
        note->is_queued = true;
        note->next_queued = c->queue;
        c->queue = node;
    }
    return true;
}

static struct span unescape(struct compiler *c, const struct jnode *string) {
    buf_clear(&c->text);
    jnode_add_text(&c->text, string);
    return buf_span(&c->text);
}

static struct span decode_token(struct compiler *c, struct span token) {
    buf_clear(&c->token);
    while (token.len) {
        char byte = text_take_percent_decoded(&token);
        if (byte == '~' && (span_starts(token, "0") || span_starts(token, "1")))
            byte = text_take_percent_decoded(&token) == '0' ? '~' : '/';
        buf_add_char(&c->token, byte);
    }
    return buf_span(&c->token);
}

static const struct jnode *step_into(struct compiler *c, const struct jnode *outer,
                                     struct span name) {
    int64_t index;
    JNODE_EACH_KEY(key, outer)
        if (++c->lookups > LOOKUPS_MAX || jnode_equals(key, name))
            return c->lookups > LOOKUPS_MAX ? NULL : jnode_value(key);
    if (span_to_count(name, &index))
        JNODE_EACH(element, outer)
            if (++c->lookups > LOOKUPS_MAX || index-- == 0)
                return c->lookups > LOOKUPS_MAX ? NULL : element;
    return NULL;
}

static const struct jnode *resolve(struct compiler *c, const struct jnode *reference) {
    struct span rest = unescape(c, reference);
    if (!span_is(span_cut(&rest, '/'), "#"))
        return NULL;
    const struct jnode *at = c->schema->root;
    while (at && rest.len)
        at = step_into(c, at, decode_token(c, span_cut(&rest, '/')));
    return at;
}

static bool is_type_name(const struct jnode *node) {
    static const char *const names[] = {"null",   "boolean", "integer", "number",
                                        "string", "array",   "object"};
    return jnode_index(node, names, COUNT(names)) != NONE;
}

static bool has_elements_of_form(struct compiler *c, const struct jnode *list, enum form form) {
    JNODE_EACH(element, list) {
        bool fits = form == SCHEMA_LIST ? enqueue(c, element)
                    : form == TYPES     ? is_type_name(element)
                                        : element->type == J_STRING;
        if (!fits)
            return false;
    }
    return list->type == J_ARRAY && (form == NAME_LIST || jnode_first(list));
}

static bool enqueue_members(struct compiler *c, const struct jnode *object) {
    JNODE_EACH_KEY(key, object)
        if (!enqueue(c, jnode_value(key)))
            return false;
    return object->type == J_OBJECT;
}

static const char *compile_pattern(struct compiler *c, const struct jnode *value,
                                   struct note *note) {
    struct error error;
    if (value->type != J_STRING || (c->is_lenient && ++c->patterns > LENIENT_PATTERNS_MAX))
        return " must be a string";
    unsigned flags = REGEX_ECMA_ESCAPES | (c->is_lenient ? REGEX_USED_ONCE : 0);
    note->regex = regex_compile(unescape(c, value), flags, &error);
    if (note->regex)
        return NULL;
    error_format(&c->detail, " is not a regular expression: %s", error.message);
    return c->detail.message;
}

/* What is wrong with a keyword's value, or NULL. */
static const char *compile_value(struct compiler *c, enum form form, const struct jnode *value,
                                 struct note *note) {
    switch (form) {
    case ANYTHING:
        break;
    case A_SCHEMA:
        return enqueue(c, value) ? NULL : " must be a schema";
    case SCHEMA_LIST:
        return has_elements_of_form(c, value, form) ? NULL : " must be a list of schemas";
    case SCHEMA_MAP:
        return enqueue_members(c, value) ? NULL : " must map names to schemas";
    case A_REFERENCE:
        note->target = resolve(c, value);
        return enqueue(c, note->target) ? NULL : " must point to a schema in this one (#/$defs/x)";
    case TYPES:
        return is_type_name(value) || has_elements_of_form(c, value, form)
                   ? NULL
                   : " must be null, boolean, integer, number, string, array or object, as a "
                     "string, or a list of those";
    case A_LIST:
        return value->type == J_ARRAY ? NULL : " must be a list";
    case NAME_LIST:
        return has_elements_of_form(c, value, form) ? NULL : " must be a list of names";
    case A_COUNT:
        return jnode_count(value) != NONE ? NULL : " must be a whole number, 0 or more";
    case A_NUMBER:
        return isnan(jnode_number(value)) ? " must be a number" : NULL;
    case A_POSITIVE_NUMBER:
        return jnode_number(value) > 0 ? NULL : " must be a number above 0";
    case A_BOOLEAN:
        return value->type == J_TRUE || value->type == J_FALSE ? NULL : " must be true or false";
    case A_PATTERN:
        return compile_pattern(c, value, note);
    }
    return NULL;
}

static const char *unsupported(struct compiler *c, const struct jnode *key) {
    struct spelling spelling = {.word = jnode_inner(key)};
    for (size_t i = 0; i < COUNT(rules) && !c->is_lenient; i++)
        spelling_offer(&spelling, rules[i].name);
    if (!spelling.best)
        return " is not a supported keyword";
    error_format(&c->detail, " is not a supported keyword; did you mean \"%s\"?", spelling.best);
    return c->detail.message;
}

static const char *compile_keyword(struct compiler *c, const struct jnode *key, bool is_root) {
    struct note *note = schema_note(c->schema, key);
    if (is_root && jnode_is(key, "$id")) { /* further in, it would change what $ref means */
        note->keyword = K_ANNOTATION;
        return NULL;
    }
    for (const struct rule *rule = rules; rule < rules + COUNT(rules); rule++) {
        if (!jnode_is(key, rule->name))
            continue;
        const char *problem = compile_value(c, rule->form, jnode_value(key), note);
        note->keyword = problem ? K_SKIPPED : rule->keyword;
        return problem;
    }
    return unsupported(c, key);
}

/* Some keywords depend on a neighbour. If that one is skipped, so are they. */
static void link_neighbours(const struct schema *schema, const struct jnode *object) {
    const struct jnode *properties = jnode_get(object, "properties");
    const struct jnode *prefix = jnode_get(object, "prefixItems");
    bool has_patterns = jnode_get(object, "patternProperties") != NULL;
    bool is_nullable = jnode_has_type(jnode_get(object, "nullable"), J_TRUE);
    JNODE_EACH_KEY(key, object) {
        struct note *note = schema_note(schema, key);
        if (note->keyword == K_ADDITIONAL_PROPERTIES || note->keyword == K_ITEMS)
            note->target = note->keyword == K_ITEMS ? prefix : properties;
        if ((note->keyword == K_ADDITIONAL_PROPERTIES && has_patterns) ||
            ((note->keyword == K_TYPE || note->keyword == K_ENUM) && is_nullable))
            note->keyword = K_SKIPPED;
    }
}

static bool compile_all(struct compiler *c, struct error *error) {
    const struct schema *schema = c->schema;
    if (!enqueue(c, schema->root))
        return FAIL(error, "it must be an object");
    while (c->queue) {
        const struct jnode *object = c->queue;
        c->queue = schema_note(schema, object)->next_queued;
        JNODE_EACH_KEY(key, object) {
            const char *problem = compile_keyword(c, key, object == schema->root);
            if (c->text.failed || c->token.failed)
                return FAIL(error, "out of memory");
            if (problem && !c->is_lenient) {
                schema_describe(schema, jnode_value(key), "", problem, error);
                return false;
            }
        }
        link_neighbours(schema, object);
    }
    return true;
}

static bool scan(struct schema *schema, struct span json_text, struct error *error) {
    if (json_text.len > TEXT_MAX)
        return FAIL(error, "it is larger than 1 MiB");
    schema->text = buf_with_limit(TEXT_MAX);
    schema->doc.max_depth = DEPTH_MAX;
    buf_add(&schema->text, json_text);
    schema->root = jdoc_scan(&schema->doc, buf_span(&schema->text));
    if (!schema->root && !schema->text.failed)
        return FAIL(error, "it is not JSON: %s", schema->doc.problem);
    schema->notes = schema->root ? calloc(schema->root->size, sizeof *schema->notes) : NULL;
    return schema->notes || FAIL(error, "out of memory");
}

static struct schema *compile(struct span json_text, bool is_lenient, struct error *error) {
    struct compiler c = {.schema = calloc(1, sizeof *c.schema),
                         .is_lenient = is_lenient,
                         .text = buf_with_limit(TEXT_MAX),
                         .token = buf_with_limit(TEXT_MAX)};
    bool done = c.schema ? scan(c.schema, json_text, error) && compile_all(&c, error)
                         : FAIL(error, "out of memory");
    buf_free(&c.text);
    buf_free(&c.token);
    if (!done)
        schema_free(c.schema);
    return done ? c.schema : NULL;
}

struct schema *schema_compile(struct span json_text, struct error *error) {
    return compile(json_text, false, error);
}

struct schema *schema_compile_leniently(struct span json_text, struct error *error) {
    return compile(json_text, true, error);
}

void schema_free(struct schema *schema) {
    if (!schema)
        return;
    for (size_t i = 0; schema->notes && i < schema->root->size; i++)
        regex_free(schema->notes[i].regex);
    free(schema->notes);
    jdoc_free(&schema->doc);
    buf_free(&schema->text);
    free(schema);
}
