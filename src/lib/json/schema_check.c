#include <float.h>
#include <math.h>

#include "lib/json/schema_notes.h"

enum { DEPTH_MAX = 256, WORK_BASE = 1 << 20, WORK_PER_BYTE = 16, BYTES_PER_STEP = 8 };

/* Ascending, so that "and" is the least and "or" the most. UNSURE passes in the end. It comes of a
 * skipped keyword, and keeps `not` and `oneOf` from turning the skip into a failure. */
enum outcome { FAILS, UNSURE, PASSES };

struct checker {
    const struct schema *schema;
    int64_t work; /* below 0 once the check is given up */
    int depth;
    const struct jnode *fault; /* in the schema */
    struct buf text;
};

static enum outcome check(struct checker *c, const struct jnode *schema, const struct jnode *value);

static enum outcome outcome_of(bool holds) {
    return holds ? PASSES : FAILS;
}

static enum outcome both(enum outcome a, enum outcome b) {
    return MIN(a, b);
}

static bool spend(struct checker *c, size_t bytes) {
    c->work -= 1 + (int64_t)(bytes / BYTES_PER_STEP);
    return c->work >= 0;
}

static bool same_text(struct checker *c, const struct jnode *a, const struct jnode *b) {
    struct span one = jnode_inner(a), other = jnode_inner(b);
    if (!spend(c, MIN(one.len, other.len)))
        return false;
    if (!a->escaped && !b->escaped)
        return span_equal(one, other);
    while (one.len && other.len)
        if (jnode_take_character(&one) != jnode_take_character(&other))
            return false;
    return one.len == 0 && other.len == 0;
}

static const struct jnode *find(struct checker *c, const struct jnode *object,
                                const struct jnode *name) {
    for (const struct jnode *key = jnode_first_key(object); key && c->work >= 0;
         key = jnode_next_key(key))
        if (same_text(c, key, name))
            return jnode_value(key);
    return NULL;
}

static size_t length_of(struct checker *c, const struct jnode *value) {
    size_t length = jnode_length(value);
    for (struct span rest = jnode_inner(value); rest.len; length++)
        jnode_take_character(&rest);
    spend(c, length * 2);
    return length;
}

/* Digits alone, which compare exactly at any size. JSON has no leading zeros. */
static bool is_plain_count(const struct jnode *number) {
    for (size_t i = 0; i < number->len; i++)
        if (number->at[i] < '0' || number->at[i] > '9')
            return false;
    return true;
}

static bool same_number(struct checker *c, const struct jnode *a, const struct jnode *b) {
    if (!spend(c, a->len + b->len) || span_equal(jnode_raw(a), jnode_raw(b)))
        return c->work >= 0;
    if (is_plain_count(a) && is_plain_count(b))
        return false;
    return spend(c, 8 * BYTES_PER_STEP) && jnode_number(a) == jnode_number(b);
}

static bool same(struct checker *c, const struct jnode *a, const struct jnode *b) {
    if (!b || !spend(c, 0) || a->type != b->type || a->size != b->size)
        return false;
    if (a->type == J_STRING)
        return same_text(c, a, b);
    if (a->type == J_NUMBER)
        return same_number(c, a, b);
    JNODE_EACH_KEY(key, a)
        if (!same(c, jnode_value(key), find(c, b, key)))
            return false;
    const struct jnode *other = jnode_first(b);
    JNODE_EACH(element, a) {
        if (!other || !same(c, element, other))
            return false;
        other = jnode_next(other);
    }
    return true;
}

static bool is_among(struct checker *c, const struct jnode *value, const struct jnode *first) {
    for (const struct jnode *other = first; other && c->work >= 0; other = jnode_next(other))
        if (same(c, value, other))
            return true;
    return false;
}

static bool is_of_type(struct checker *c, const struct jnode *name, const struct jnode *value) {
    static const char *const names[] = {
        [J_NULL] = "null",     [J_FALSE] = "boolean", [J_TRUE] = "boolean", [J_NUMBER] = "number",
        [J_STRING] = "string", [J_ARRAY] = "array",   [J_OBJECT] = "object"};
    if (!spend(c, 0))
        return false;
    if (value->type == J_NUMBER && jnode_is(name, "integer"))
        return spend(c, value->len) &&
               (is_plain_count(value) || jnode_number(value) == floor(jnode_number(value)));
    JNODE_EACH(one, name)
        if (is_of_type(c, one, value))
            return true;
    return jnode_is(name, names[value->type]);
}

static enum outcome check_choices(struct checker *c, const struct jnode *schemas,
                                  const struct jnode *value, bool just_one) {
    size_t passed = 0, unsure = 0;
    JNODE_EACH(schema, schemas) {
        enum outcome outcome = check(c, schema, value);
        c->fault = NULL;
        passed += outcome == PASSES;
        unsure += outcome == UNSURE;
        if (passed && !just_one)
            return PASSES;
        if (passed > 1 || c->work < 0)
            return FAILS;
    }
    return unsure ? UNSURE : outcome_of(passed);
}

static enum outcome check_all(struct checker *c, const struct jnode *schemas,
                              const struct jnode *value) {
    enum outcome outcome = PASSES;
    for (const struct jnode *one = jnode_first(schemas); one && outcome; one = jnode_next(one))
        outcome = both(outcome, check(c, one, value));
    return outcome;
}

static enum outcome check_not(struct checker *c, const struct jnode *schema,
                              const struct jnode *value) {
    enum outcome outcome = check(c, schema, value);
    c->fault = NULL;
    return outcome == UNSURE ? UNSURE : outcome_of(outcome == FAILS);
}

/* Walks the value's members, so that a name which stands twice is checked twice. */
static enum outcome check_members(struct checker *c, const struct jnode *properties,
                                  const struct jnode *others, const struct jnode *object) {
    enum outcome outcome = PASSES;
    for (const struct jnode *key = jnode_first_key(object); key && outcome && spend(c, 0);
         key = jnode_next_key(key)) {
        const struct jnode *named = find(c, properties, key);
        if (others ? !named : named != NULL)
            outcome = both(outcome, check(c, others ? others : named, jnode_value(key)));
    }
    return outcome;
}

static enum outcome check_required(struct checker *c, const struct jnode *names,
                                   const struct jnode *object) {
    JNODE_EACH(name, names) {
        if (!find(c, object, name)) {
            c->fault = name;
            return FAILS;
        }
    }
    return PASSES;
}

/* Checks the elements that `prefix` covers, or else with `others` those that it does not. */
static enum outcome check_elements(struct checker *c, const struct jnode *prefix,
                                   const struct jnode *others, const struct jnode *array) {
    enum outcome outcome = PASSES;
    const struct jnode *own = jnode_first(prefix);
    for (const struct jnode *element = jnode_first(array); element && outcome && spend(c, 0);
         element = jnode_next(element)) {
        if (others ? !own : own != NULL)
            outcome = both(outcome, check(c, others ? others : own, element));
        own = own ? jnode_next(own) : NULL;
    }
    return outcome;
}

static bool is_unique(struct checker *c, const struct jnode *array) {
    JNODE_EACH(element, array)
        if (c->work < 0 || is_among(c, element, jnode_next(element)))
            return false;
    return true;
}

static bool matches(struct checker *c, const struct regex *regex, const struct jnode *string) {
    buf_clear(&c->text);
    jnode_add_text(&c->text, string);
    enum regex_result result = spend(c, string->len + 16 * BYTES_PER_STEP) && !c->text.failed
                                   ? regex_search(regex, buf_span(&c->text), &c->work)
                                   : REGEX_GAVE_UP;
    if (result == REGEX_GAVE_UP)
        c->work = -1;
    return result == REGEX_FOUND;
}

static bool is_multiple(double number, double unit) {
    if (unit == floor(unit))
        return fmod(number, unit) == 0;
    double times = number / unit; /* 0.3 / 0.1 is not quite 3 */
    return fabs(times - round(times)) <= 4 * DBL_EPSILON * fabs(times);
}

static bool holds_for_number(enum keyword keyword, double bound, double number) {
    switch (keyword) {
    case K_MINIMUM:
        return number >= bound;
    case K_MAXIMUM:
        return number <= bound;
    case K_EXCLUSIVE_MINIMUM:
        return number > bound;
    case K_EXCLUSIVE_MAXIMUM:
        return number < bound;
    default:
        return is_multiple(number, bound);
    }
}

static bool applies(enum keyword keyword, const struct jnode *value) {
    return keyword < K_PROPERTIES || value->type == (keyword < K_ITEMS        ? J_OBJECT
                                                     : keyword < K_MIN_LENGTH ? J_ARRAY
                                                     : keyword < K_MINIMUM    ? J_STRING
                                                                              : J_NUMBER);
}

static enum outcome check_keyword(struct checker *c, const struct note *note,
                                  const struct jnode *given, const struct jnode *value) {
    switch (note->keyword) {
    case K_SKIPPED:
        return UNSURE;
    case K_ANNOTATION:
    case K_DEFS:
        return PASSES;
    case K_REF:
        return check(c, note->target, value);
    case K_TYPE:
        return outcome_of(is_of_type(c, given, value));
    case K_ENUM:
        return outcome_of(is_among(c, value, jnode_first(given)));
    case K_CONST:
        return outcome_of(same(c, value, given));
    case K_ALL_OF:
        return check_all(c, given, value);
    case K_ANY_OF:
    case K_ONE_OF:
        return check_choices(c, given, value, note->keyword == K_ONE_OF);
    case K_NOT:
        return check_not(c, given, value);
    case K_PROPERTIES:
        return check_members(c, given, NULL, value);
    case K_ADDITIONAL_PROPERTIES:
        return check_members(c, note->target, given, value);
    case K_REQUIRED:
        return check_required(c, given, value);
    case K_PREFIX_ITEMS:
        return check_elements(c, given, NULL, value);
    case K_ITEMS:
        return check_elements(c, note->target, given, value);
    case K_UNIQUE_ITEMS:
        return outcome_of(given->type == J_FALSE || is_unique(c, value));
    case K_MIN_PROPERTIES:
    case K_MIN_ITEMS:
    case K_MIN_LENGTH:
        return outcome_of((int64_t)length_of(c, value) >= jnode_count(given));
    case K_MAX_PROPERTIES:
    case K_MAX_ITEMS:
    case K_MAX_LENGTH:
        return outcome_of((int64_t)length_of(c, value) <= jnode_count(given));
    case K_PATTERN:
        return outcome_of(matches(c, note->regex, value));
    default:
        return outcome_of(
            spend(c, value->len + 4 * BYTES_PER_STEP) &&
            holds_for_number(note->keyword, jnode_number(given), jnode_number(value)));
    }
}

static enum outcome check(struct checker *c, const struct jnode *schema,
                          const struct jnode *value) {
    if (c->depth == DEPTH_MAX)
        c->work = -1;
    enum outcome outcome = outcome_of(spend(c, 0) && schema->type != J_FALSE);
    const struct jnode *place = schema;
    c->depth++;
    for (const struct jnode *key = jnode_first_key(schema); key && outcome && spend(c, 0);
         key = jnode_next_key(key)) {
        const struct note *note = schema_note(c->schema, key);
        place = jnode_value(key);
        if (applies(note->keyword, value))
            outcome = both(outcome, check_keyword(c, note, place, value));
    }
    c->depth--;
    if (outcome == FAILS && !c->fault)
        c->fault = place;
    return outcome;
}

bool schema_check(const struct schema *schema, const struct jnode *value, struct error *why) {
    struct checker c = {.schema = schema,
                        .work = WORK_BASE + WORK_PER_BYTE * (int64_t)value->len,
                        .text = buf_with_limit(value->len)};
    enum outcome outcome = check(&c, schema->root, value);
    buf_free(&c.text);
    if (c.work < 0)
        return FAIL(why, "is too deep, or takes too much work, to check against the schema");
    if (outcome == FAILS)
        schema_describe(schema, c.fault, "fails the schema at ", "", why);
    return outcome != FAILS;
}
