#include "app/sim/answer.h"

#include "lib/base/random.h"
#include "lib/json/write.h"

enum { SCHEMA_DEPTH_MAX = 12, SCHEMA_VISITS_MAX = 4096, STRING_WORDS = 3 };
#define JSON_BYTES_MAX (64 * KIB)

static const char words[] =
    " the and for you are not but all can had her was one our out day get has him his how man"
    " new now old see two way who boy did its let put say she too use sun sea sky air map key"
    " run top far few big red own set try ask end job fix law art tea cup ink oak";

static struct span word(const struct sim_answer *a, int64_t choice, int64_t index, bool first) {
    struct random random = {a->seed ^ ((uint64_t)choice << 32) ^ (uint64_t)index};
    const char *at = words + random_below(&random, sizeof words / TOKEN_BYTES) * TOKEN_BYTES;
    return span_after((struct span){at, TOKEN_BYTES}, first ? 1 : 0);
}

struct sampler {
    struct sim_answer *answer;
    const struct jnode *root;
    int visits;
};

/* Follows a reference such as "#/$defs/Address", or takes the first of several alternatives. */
static const struct jnode *stands_for(const struct sampler *s, const struct jnode *schema) {
    struct span path = jnode_inner(jnode_get(schema, "$ref"));
    if (span_is(span_cut(&path, '/'), "#")) {
        const struct jnode *target = s->root;
        while (path.len) {
            struct span name = span_cut(&path, '/');
            const struct jnode *parent = target;
            target = NULL;
            JNODE_EACH_KEY(key, parent)
                if (jnode_equals(key, name))
                    target = jnode_value(key);
        }
        return target;
    }
    static const char *const lists[] = {"anyOf", "oneOf", "allOf"};
    for (size_t i = 0; i < COUNT(lists); i++)
        if (jnode_get(schema, lists[i]))
            return jnode_first(jnode_get(schema, lists[i]));
    return NULL;
}

static void sample(struct sampler *s, const struct jnode *schema, int depth);

static void sample_string(struct sim_answer *a) {
    buf_add_char(&a->json, '"');
    for (int i = 0; i < STRING_WORDS; i++)
        buf_add(&a->json, word(a, 0, (int64_t)a->json.len, i == 0));
    buf_add_char(&a->json, '"');
}

static void sample_object(struct sampler *s, const struct jnode *properties, int depth) {
    struct buf *out = &s->answer->json;
    buf_add_char(out, '{');
    JNODE_EACH_KEY(key, properties) {
        buf_add(out, jnode_raw(key));
        buf_add_char(out, ':');
        sample(s, jnode_value(key), depth + 1);
        if (jnode_next_key(key))
            buf_add_char(out, ',');
    }
    buf_add_char(out, '}');
}

static void sample_type(struct sampler *s, const struct jnode *schema, int depth) {
    struct buf *out = &s->answer->json;
    const struct jnode *type = jnode_get(schema, "type"), *minimum = jnode_get(schema, "minimum");
    if (jnode_first(type))
        type = jnode_first(type);
    if (jnode_is(type, "integer") || jnode_is(type, "number")) {
        buf_add(out, minimum ? jnode_raw(minimum) : SPAN("1"));
    } else if (jnode_is(type, "boolean")) {
        buf_add_text(out, "true");
    } else if (jnode_is(type, "null")) {
        buf_add_text(out, "null");
    } else if (jnode_is(type, "array")) {
        buf_add_char(out, '[');
        if (depth < SCHEMA_DEPTH_MAX / 2) /* a recursive schema can end here, and stay valid */
            sample(s, jnode_get(schema, "items"), depth + 1);
        buf_add_char(out, ']');
    } else if (jnode_is(type, "object") || jnode_get(schema, "properties") ||
               (!type && depth == 0)) {
        sample_object(s, jnode_get(schema, "properties"), depth);
    } else {
        sample_string(s->answer);
    }
}

static void sample(struct sampler *s, const struct jnode *schema, int depth) {
    struct buf *out = &s->answer->json;
    if (++s->visits > SCHEMA_VISITS_MAX) {
        out->failed = true;
        return;
    }
    const struct jnode *other = stands_for(s, schema), *fixed = jnode_get(schema, "const");
    if (!fixed)
        fixed = jnode_first(jnode_get(schema, "enum"));
    if (depth > SCHEMA_DEPTH_MAX)
        buf_add_text(out, "null");
    else if (fixed)
        buf_add(out, jnode_raw(fixed));
    else if (other)
        sample(s, other, depth + 1);
    else
        sample_type(s, schema, depth);
}

int64_t sim_answer_make_json(struct sim_answer *a, const struct jnode *schema) {
    a->json = buf_with_limit(JSON_BYTES_MAX);
    if (schema) {
        sample(&(struct sampler){.answer = a, .root = schema}, schema, 0);
    } else if (a->form == ANSWER_TOOL_CALL) {
        buf_add_text(&a->json, "{}");
    } else {
        buf_add_text(&a->json, "{\"answer\":");
        sample_string(a);
        buf_add_char(&a->json, '}');
    }
    return a->json.failed ? NONE : (int64_t)(a->json.len + TOKEN_BYTES - 1) / TOKEN_BYTES;
}

/* Where a token of the JSON starts: never inside a character. */
static size_t json_offset(struct span json, int64_t index) {
    size_t at = MIN((size_t)index * TOKEN_BYTES, json.len);
    while (at < json.len && (json.at[at] & 0xC0) == 0x80)
        at++;
    return at;
}

static void write_json_token(const struct sim_answer *a, int64_t index, struct buf *out) {
    struct span json = buf_span(&a->json);
    size_t from = json_offset(json, index), to = json_offset(json, index + 1);
    /* Spaces make up the length where more tokens were demanded than the value has. */
    jwrite_inner(out, from < to ? span_between(json.at + from, json.at + to) : SPAN(" "));
}

void sim_answer_write(const struct sim_answer *a, int64_t choice, int64_t from, int64_t to,
                      struct buf *out) {
    buf_add_char(out, '"');
    for (int64_t i = from; i < to && !a->exhausted; i++) {
        int64_t in_body = a->continued + i - a->reasoning_tokens;
        if (in_body < 0)
            buf_add(out, word(a, choice, INT32_MAX - i, i == 0));
        else if (a->form == ANSWER_TEXT)
            buf_add(out, word(a, choice, in_body, in_body == 0));
        else
            write_json_token(a, in_body, out);
    }
    buf_add_char(out, '"');
}
