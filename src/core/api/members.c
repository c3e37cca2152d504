#include "core/api/members.h"

#include "lib/json/write.h"

enum {
    CHAT = API_BIT(API_CHAT),
    LEGACY = API_BIT(API_COMPLETIONS),
    RESPONSES = API_BIT(API_RESPONSES),
    EMBEDDINGS = API_BIT(API_EMBEDDINGS),
    MESSAGES = API_BIT(API_MESSAGES),
    GENERATING = CHAT | LEGACY | RESPONSES | MESSAGES,
    ALL = GENERATING | EMBEDDINGS,
};

/* Null passes for any of these, as SDKs send it for "not set". */
enum shape { ANYTHING, A_STRING, A_BOOLEAN, A_WHOLE_NUMBER, A_LIST, AN_OBJECT, TEXT_OR_LIST };

/* clang-format off */
#define MEMBERS(X) \
    X(M_MODEL,                 "model",                 ALL,                         A_STRING) \
    X(M_MESSAGES,              "messages",              CHAT | MESSAGES,             A_LIST) \
    X(M_STREAM,                "stream",                GENERATING,                  A_BOOLEAN) \
    X(M_STREAM_OPTIONS,        "stream_options",        CHAT | LEGACY,               AN_OBJECT) \
    X(M_MAX_TOKENS,            "max_tokens",            CHAT | LEGACY | MESSAGES,    A_WHOLE_NUMBER) \
    X(M_MAX_COMPLETION_TOKENS, "max_completion_tokens", CHAT,                        A_WHOLE_NUMBER) \
    X(M_MAX_OUTPUT_TOKENS,     "max_output_tokens",     RESPONSES,                   A_WHOLE_NUMBER) \
    X(M_N_PREDICT,             "n_predict",             CHAT | LEGACY,               A_WHOLE_NUMBER) \
    X(M_N,                     "n",                     CHAT | LEGACY,               A_WHOLE_NUMBER) \
    X(M_PROMPT,                "prompt",                LEGACY | RESPONSES,          ANYTHING) \
    X(M_INPUT,                 "input",                 RESPONSES | EMBEDDINGS,      TEXT_OR_LIST) \
    X(M_SYSTEM,                "system",                MESSAGES,                    TEXT_OR_LIST) \
    X(M_INSTRUCTIONS,          "instructions",          RESPONSES,                   A_STRING) \
    X(M_TOOLS,                 "tools",                 CHAT | RESPONSES | MESSAGES, A_LIST) \
    X(M_FUNCTIONS,             "functions",             CHAT,                        A_LIST) \
    X(M_TOOL_CHOICE,           "tool_choice",           CHAT | RESPONSES | MESSAGES, ANYTHING) \
    X(M_FUNCTION_CALL,         "function_call",         CHAT,                        ANYTHING) \
    X(M_RESPONSE_FORMAT,       "response_format",       CHAT | LEGACY,               AN_OBJECT) \
    X(M_TEXT,                  "text",                  RESPONSES,                   AN_OBJECT) \
    X(M_OUTPUT_CONFIG,         "output_config",         MESSAGES,                    AN_OBJECT) \
    X(M_OUTPUT_FORMAT,         "output_format",         MESSAGES,                    AN_OBJECT) \
    X(M_THINKING,              "thinking",              MESSAGES,                    AN_OBJECT) \
    X(M_THINKING_TOKEN_BUDGET, "thinking_token_budget", CHAT,                        A_WHOLE_NUMBER) \
    X(M_REASONING,             "reasoning",             CHAT | RESPONSES,            AN_OBJECT) \
    X(M_REASONING_EFFORT,      "reasoning_effort",      CHAT,                        A_STRING) \
    X(M_USER,                  "user",                  ALL,                         ANYTHING) \
    X(M_SAFETY_IDENTIFIER,     "safety_identifier",     ALL,                         ANYTHING) \
    X(M_METADATA,              "metadata",              ALL,                         ANYTHING) \
    X(M_PREVIOUS_RESPONSE_ID,  "previous_response_id",  RESPONSES,                   ANYTHING) \
    X(M_CONVERSATION,          "conversation",          RESPONSES,                   ANYTHING) \
    X(M_BACKGROUND,            "background",            RESPONSES,                   A_BOOLEAN) \
    X(M_CONTAINER,             "container",             MESSAGES,                    ANYTHING) \
    X(M_MCP_SERVERS,           "mcp_servers",           MESSAGES,                    ANYTHING) \
    X(M_WEB_SEARCH_OPTIONS,    "web_search_options",    CHAT,                        ANYTHING) \
    X(M_SERVICE_TIER,          "service_tier",          CHAT | RESPONSES,            ANYTHING) \
    X(M_SPEED,                 "speed",                 MESSAGES,                    ANYTHING) \
    X(M_INFERENCE_GEO,         "inference_geo",         MESSAGES,                    ANYTHING) \
    X(M_CACHE_CONTROL,         "cache_control",         CHAT | MESSAGES,             ANYTHING) \
    X(M_AUDIO,                 "audio",                 CHAT,                        ANYTHING) \
    X(M_CACHE_SALT,            "cache_salt",            ALL,                         A_STRING) \
    X(M_PACER,                 "pacer",                 ALL,                         AN_OBJECT)
/* clang-format on */

#define AS_NAME(member, name, apis, shape) [member] = (name),
#define AS_RULE(member, name, apis, shape) [member] = {(apis), (shape)},
const char *const member_names[MEMBER_COUNT] = {MEMBERS(AS_NAME)};
static const struct {
    unsigned apis;
    enum shape shape;
} rules[MEMBER_COUNT] = {MEMBERS(AS_RULE)};

const char *members_pick(enum api api, const struct jnode *body, struct members *members) {
    members->counter = NULL;
    members->body = body;
    const char *repeated = jnode_pick(body, member_names, MEMBER_COUNT, members->at);
    for (int member = 0; member < MEMBER_COUNT; member++)
        if (!(rules[member].apis & API_BIT(api)))
            members->at[member] = NULL;
    return repeated;
}

/* What the value should have been, or NULL if it is fine. */
static const char *shape_problem(const struct jnode *value, enum shape shape) {
    switch (shape) {
    case ANYTHING:
        break;
    case A_STRING:
        return value->type == J_STRING ? NULL : "a string";
    case A_BOOLEAN:
        return value->type == J_TRUE || value->type == J_FALSE ? NULL : "true or false";
    case A_WHOLE_NUMBER:
        return jnode_count(value) != NONE || jnode_number(value) < 0 ? NULL : "a whole number";
    case A_LIST:
        return value->type == J_ARRAY ? NULL : "a list";
    case AN_OBJECT:
        return value->type == J_OBJECT ? NULL : "an object";
    case TEXT_OR_LIST:
        return value->type == J_STRING || value->type == J_ARRAY ? NULL : "a string or a list";
    }
    return NULL;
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
        const char *expected = shape_problem(value, rules[member].shape);
        if (expected)
            return FAIL(error, "\"%s\" must be %s.", member_names[member], expected);
        const char *repeated = repeated_inside(member == M_MESSAGES ? jnode_first(value) : value);
        if (repeated)
            return FAIL(error, "The key \"%s\" stands twice in \"%s\". Send it once.", repeated,
                        member_names[member]);
    }
    return true;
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
