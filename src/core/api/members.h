/* members.h: the top-level members of a request that pacer reads, and edits that codecs share.
 * Pure functions. Private to codec/. Members borrow the scanned document. */
#pragma once
#include "core/api/request.h"

enum member {
    M_MODEL,
    M_MESSAGES,
    M_STREAM,
    M_STREAM_OPTIONS,
    M_MAX_TOKENS,
    M_MAX_COMPLETION_TOKENS,
    M_MAX_OUTPUT_TOKENS,
    M_N_PREDICT,
    M_N,
    M_PROMPT,
    M_INPUT,
    M_SYSTEM,
    M_INSTRUCTIONS,
    M_TOOLS,
    M_FUNCTIONS,
    M_TOOL_CHOICE,
    M_FUNCTION_CALL,
    M_RESPONSE_FORMAT,
    M_TEXT,
    M_OUTPUT_CONFIG,
    M_OUTPUT_FORMAT,
    M_THINKING,
    M_THINKING_TOKEN_BUDGET,
    M_REASONING,
    M_REASONING_EFFORT,
    M_USER,
    M_SAFETY_IDENTIFIER,
    M_METADATA,
    M_PREVIOUS_RESPONSE_ID,
    M_CONVERSATION,
    M_BACKGROUND,
    M_CONTAINER,
    M_MCP_SERVERS,
    M_WEB_SEARCH_OPTIONS,
    M_SERVICE_TIER,
    M_SPEED,
    M_INFERENCE_GEO,
    M_CACHE_CONTROL,
    M_AUDIO,
    M_CACHE_SALT,
    M_PACER,
    MEMBER_COUNT
};
extern const char *const member_names[MEMBER_COUNT];

struct members {
    const struct counter *counter; /* for the input; NULL gives the plain estimate */
    const struct jnode *body;
    const struct jnode *at[MEMBER_COUNT]; /* NULL where absent, or not a member on this route */
};

/* Returns the name of a member that stands twice, else NULL. */
const char *members_pick(enum api api, const struct jnode *body, struct members *members);
MUST_USE bool members_check(const struct members *members, struct error *error);

/* Lowers a cap that is there. A null or negative one, which means no cap, is above any.
 * Both return whether they changed anything. */
bool edit_lower(struct jedit *edit, const struct jnode *value, int64_t cap);
/* Lowers a cap, or adds it. */
bool edit_cap(struct jedit *edit, const struct members *members, enum member member, int64_t cap);
/* Adds text at the end of a member that is a string, a list of text parts, null or absent. */
void edit_append_text(struct jedit *edit, const struct jnode *object, const char *name,
                      struct span text);
