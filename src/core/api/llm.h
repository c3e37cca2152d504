/* llm.h: a request and a reply's events in the terms of no API, so that N codecs give every pair of
 * translations. Plain data. It borrows the scanned JSON, so text stays as it was spelled; lists
 * live in the decoder's arena. What has no place here, a decoder refuses by name. */
#pragma once
#include "core/api/reply.h"

struct llm_part {
    enum { LLM_TEXT, LLM_IMAGE_LINK, LLM_IMAGE, LLM_CALL } type;
    const struct jnode *text; /* a string: the text, the image's URL or the tool's name */
    struct span id;           /* a call's, escaped */
    struct span media_type;   /* an image's; absent unless it is in base64 */
    struct span data;         /* the image, or the call's arguments as a JSON object */
    const struct jnode *cache_control;
    struct llm_part *next;
};

enum llm_role { LLM_SYSTEM, LLM_USER, LLM_ASSISTANT, LLM_TOOL };

struct llm_turn {
    enum llm_role role;
    struct span call_id; /* escaped; a tool's turn is the result of that one call */
    struct llm_part *parts;
    struct llm_turn *next;
};

struct llm_tool {
    const struct jnode *name, *description, *schema, *cache_control;
    bool is_strict;
    struct llm_tool *next;
};

/* A node is NULL where the caller left the default. */
struct llm_request {
    const struct jnode *model, *user;
    struct span upstream_model, instructions; /* pacer's own: plain text, or absent */
    int64_t max_output_tokens;                /* or NONE */
    bool stream;
    /* These are members of the body, so that an encoder can refuse one under the caller's name. */
    const struct jnode *temperature, *top_p, *stop, *format;
    const struct jnode *schema, *schema_description; /* of the format */
    struct llm_tool *tools;
    enum { LLM_TOOLS_AUTO, LLM_TOOLS_NONE, LLM_TOOLS_ANY, LLM_TOOLS_NAMED } tool_choice;
    const struct jnode *tool_name;
    bool one_call_at_most;
    struct llm_turn *turns;
};

static inline struct span llm_name_of(const struct jnode *member) {
    return jnode_inner(member - 1);
}

/* A reply is START, its blocks one at a time, and END. USAGE and FINISH may come anywhere. */
struct llm_event {
    enum { LLM_START, LLM_OPEN, LLM_DELTA, LLM_CLOSE, LLM_USAGE, LLM_FINISH, LLM_END } type;
    enum content content; /* of a block or a delta; CONTENT_NONE if it is not the client's */
    const struct jnode *id, *name; /* the reply's and its model's, or a call's and its tool's */
    struct span text;              /* escaped: a delta, or the provider's word for the finish */
    struct span arguments;         /* JSON, where a call opens with all of them */
    enum finish finish;
    const struct usage *usage; /* the totals so far */
};
