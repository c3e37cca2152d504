#include "core/api/members.h"

#include "core/api/codec.h"
#include "lib/json/write.h"

/* Null passes for any of these, as SDKs send it for "not set". */
enum shape { ANYTHING, A_STRING, A_BOOLEAN, A_WHOLE_NUMBER, A_LIST, AN_OBJECT, TEXT_OR_LIST };
static const struct {
    const char *words;
    unsigned types; /* a bit for each jtype */
} forms[] = {
    [A_STRING] = {"a string", 1U << J_STRING},
    [A_BOOLEAN] = {"true or false", 1U << J_TRUE | 1U << J_FALSE},
    [A_WHOLE_NUMBER] = {"a whole number", 0},
    [A_LIST] = {"a list", 1U << J_ARRAY},
    [AN_OBJECT] = {"an object", 1U << J_OBJECT},
    [TEXT_OR_LIST] = {"a string or a list", 1U << J_STRING | 1U << J_ARRAY},
};

#define AS_NAME(member, name, shape) name,
#define AS_SHAPE(member, name, shape) shape,
const char *const member_names[MEMBER_COUNT] = {MEMBERS(AS_NAME)};
static const enum shape shapes[MEMBER_COUNT] = {MEMBERS(AS_SHAPE)};
_Static_assert(MEMBER_COUNT <= 64, "a codec has one bit for each");

const char *members_pick(enum api api, const struct jnode *body, struct members *members) {
    uint64_t taken = codecs[api]->members | TAKES(M_MODEL) | TAKES(M_USER) |
                     TAKES(M_SAFETY_IDENTIFIER) | TAKES(M_METADATA) | TAKES(M_CACHE_SALT) |
                     TAKES(M_PACER);
    members->counter = NULL;
    members->body = body;
    const char *repeated = jnode_pick(body, member_names, MEMBER_COUNT, members->at);
    for (int member = 0; member < MEMBER_COUNT; member++)
        if (!(taken & TAKES(member)))
            members->at[member] = NULL;
    return repeated;
}

static bool has_shape(const struct jnode *value, enum shape shape) {
    if (shape == A_WHOLE_NUMBER)
        return jnode_count(value) != NONE || jnode_number(value) < 0;
    return shape == ANYTHING || forms[shape].types & 1U << value->type;
}

static const char *repeated_inside(const struct jnode *object) {
    static const char *const names[] = {"include_usage", "type",    "budget_tokens",
                                        "effort",        "user_id", "format",
                                        "role",          "content", "max_tokens"};
    const struct jnode *unused[COUNT(names)];
    return jnode_has_type(object, J_OBJECT) ? jnode_pick(object, names, COUNT(names), unused)
                                            : NULL;
}

bool members_check(const struct members *members, struct error *error) {
    for (int member = 0; member < MEMBER_COUNT; member++) {
        const struct jnode *value = members->at[member];
        if (!jnode_is_set(value))
            continue;
        if (!has_shape(value, shapes[member]))
            return FAIL(error, "\"%s\" must be %s.", member_names[member],
                        forms[shapes[member]].words);
        const char *repeated = repeated_inside(member == M_MESSAGES ? jnode_first(value) : value);
        if (repeated)
            return FAIL(error, "The key \"%s\" stands twice in \"%s\". Send it once.", repeated,
                        member_names[member]);
    }
    return true;
}

bool require_member(const struct members *members, enum member member, struct error *error) {
    return jnode_is_set(members->at[member]) ||
           FAIL(error, "The request has no \"%s\".", member_names[member]);
}

bool format_is_json(const struct jnode *format) {
    const struct jnode *type = jnode_get(format, "type");
    return type && !jnode_is(type, "text");
}

bool edit_lower(struct jedit *edit, const struct jnode *value, int64_t cap) {
    int64_t count = jnode_count(value);
    bool is_above = value && tighter_limit(count, cap) != count;
    if (is_above)
        buf_add_int(jedit_replace(edit, value), cap);
    return is_above;
}

bool edit_cap(struct jedit *edit, const struct members *members, enum member member, int64_t cap) {
    if (members->at[member])
        return edit_lower(edit, members->at[member], cap);
    if (cap != NONE)
        buf_add_int(jedit_set(edit, members->body, member_names[member]), cap);
    return cap != NONE;
}

void edit_append_text(struct jedit *edit, const struct jnode *object, const char *name,
                      struct span text) {
    const struct jnode *value = jnode_get(object, name);
    if (!jnode_has_type(value, J_STRING) && !jnode_has_type(value, J_ARRAY)) {
        jwrite_string(jedit_set(edit, object, name), text);
        return;
    }
    struct buf *out = jedit_splice(edit, (struct span){value->at + value->len - 1, 0});
    bool is_empty = span_trim((struct span){value->at + 1, value->len - 2}).len == 0;
    if (value->type == J_STRING) {
        buf_add_text(out, is_empty ? "" : "\\n\\n");
        jwrite_inner(out, text);
    } else {
        buf_printf(out, "%s{\"type\":\"text\",\"text\":", is_empty ? "" : ",");
        jwrite_string(out, text);
        buf_add_char(out, '}');
    }
}
