/* members.h: the top-level members of a request that pacer reads, and edits that codecs share.
 * Pure functions. Members borrow the scanned document. */
#pragma once
#include "core/api/request.h"

/* clang-format off */
#define MEMBERS(X) \
    X(M_MODEL,                 "model",                 A_STRING) \
    X(M_MESSAGES,              "messages",              A_LIST) \
    X(M_STREAM,                "stream",                A_BOOLEAN) \
    X(M_STREAM_OPTIONS,        "stream_options",        AN_OBJECT) \
    X(M_MAX_TOKENS,            "max_tokens",            A_WHOLE_NUMBER) \
    X(M_MAX_COMPLETION_TOKENS, "max_completion_tokens", A_WHOLE_NUMBER) \
    X(M_MAX_OUTPUT_TOKENS,     "max_output_tokens",     A_WHOLE_NUMBER) \
    X(M_N_PREDICT,             "n_predict",             A_WHOLE_NUMBER) \
    X(M_N,                     "n",                     A_WHOLE_NUMBER) \
    X(M_PROMPT,                "prompt",                ANYTHING) \
    X(M_INPUT,                 "input",                 TEXT_OR_LIST) \
    X(M_SYSTEM,                "system",                TEXT_OR_LIST) \
    X(M_INSTRUCTIONS,          "instructions",          A_STRING) \
    X(M_TOOLS,                 "tools",                 A_LIST) \
    X(M_FUNCTIONS,             "functions",             A_LIST) \
    X(M_TOOL_CHOICE,           "tool_choice",           ANYTHING) \
    X(M_FUNCTION_CALL,         "function_call",         ANYTHING) \
    X(M_RESPONSE_FORMAT,       "response_format",       AN_OBJECT) \
    X(M_TEXT,                  "text",                  AN_OBJECT) \
    X(M_OUTPUT_CONFIG,         "output_config",         AN_OBJECT) \
    X(M_OUTPUT_FORMAT,         "output_format",         AN_OBJECT) \
    X(M_THINKING,              "thinking",              AN_OBJECT) \
    X(M_THINKING_TOKEN_BUDGET, "thinking_token_budget", A_WHOLE_NUMBER) \
    X(M_REASONING,             "reasoning",             AN_OBJECT) \
    X(M_REASONING_EFFORT,      "reasoning_effort",      A_STRING) \
    X(M_USER,                  "user",                  ANYTHING) \
    X(M_SAFETY_IDENTIFIER,     "safety_identifier",     ANYTHING) \
    X(M_METADATA,              "metadata",              ANYTHING) \
    X(M_PREVIOUS_RESPONSE_ID,  "previous_response_id",  ANYTHING) \
    X(M_CONVERSATION,          "conversation",          ANYTHING) \
    X(M_BACKGROUND,            "background",            A_BOOLEAN) \
    X(M_CONTAINER,             "container",             ANYTHING) \
    X(M_MCP_SERVERS,           "mcp_servers",           ANYTHING) \
    X(M_WEB_SEARCH_OPTIONS,    "web_search_options",    ANYTHING) \
    X(M_SERVICE_TIER,          "service_tier",          ANYTHING) \
    X(M_SPEED,                 "speed",                 ANYTHING) \
    X(M_INFERENCE_GEO,         "inference_geo",         ANYTHING) \
    X(M_CACHE_CONTROL,         "cache_control",         ANYTHING) \
    X(M_AUDIO,                 "audio",                 ANYTHING) \
    X(M_CACHE_SALT,            "cache_salt",            A_STRING) \
    X(M_PACER,                 "pacer",                 AN_OBJECT)
/* clang-format on */

#define AS_MEMBER(member, name, shape) member,
enum member { MEMBERS(AS_MEMBER) MEMBER_COUNT };
#define TAKES(member) (UINT64_C(1) << (member))
extern const char *const member_names[MEMBER_COUNT];

struct members {
    const struct counter *counter; /* for the input; NULL gives the plain estimate */
    const struct jnode *body;
    const struct jnode *at[MEMBER_COUNT]; /* NULL where absent, or not a member in this API */
};

/* Returns the name of a member that stands twice, else NULL. */
const char *members_pick(enum api api, const struct jnode *body, struct members *members);
MUST_USE bool members_check(const struct members *members, struct error *error);
MUST_USE bool require_member(const struct members *members, enum member member,
                             struct error *error);
bool format_is_json(const struct jnode *format);

/* One request, while it is being edited. */
struct editing {
    const struct members *members;
    const struct request_facts *facts;
    const struct request_shape *shape;
    struct jedit *edit;
    unsigned made;   /* EDIT_BITs */
    bool has_budget; /* a member holds thinking to the ceiling in tokens, so no effort needs to */
};

/* Lowers a cap that is there. A null or negative one, which means no cap, is above any.
 * Both return whether they changed anything. */
bool edit_lower(struct jedit *edit, const struct jnode *value, int64_t cap);
/* Lowers a cap, or adds it. */
bool edit_cap(struct jedit *edit, const struct members *members, enum member member, int64_t cap);
/* Adds text at the end of a member that is a string, a list of text parts, null or absent. */
void edit_append_text(struct jedit *edit, const struct jnode *object, const char *name,
                      struct span text);
