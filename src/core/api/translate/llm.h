/* llm.h: a request in the terms of no API, so that N codecs give every pair of translations.
 * One thread at a time. It borrows the scanned body; lists live in its arena.
 * Every span is JSON text as it stands between quotes, so it is copied and never respelled.
 * decode.h has what a decoder calls, and encode.h what an encoder calls. */
#pragma once
#include "core/api/request.h"

enum llm_role { LLM_SYSTEM, LLM_USER, LLM_ASSISTANT };

enum llm_part_type {
    LLM_TEXT,
    LLM_IMAGE,
    LLM_DOCUMENT,
    LLM_AUDIO,
    LLM_VIDEO,
    LLM_THINKING,
    LLM_CALL,
    LLM_RESULT,
};

/* Reasoning, as its maker wants it back. Each span may be empty. */
struct llm_thought {
    struct span text, signature;
    struct span id;   /* of a Responses item */
    bool is_redacted; /* the signature is all that there is of it */
};

struct llm_part {
    enum llm_part_type type;
    struct span member; /* the caller's word for it, for an error */
    struct span text;   /* never empty */
    /* Media have a URL, or a type and base64. */
    struct span url, media_type, data;
    const struct jnode *detail; /* of an image; see LLM_IMAGE_DETAIL */
    /* A call and its result have the same id and name. A document may have a name. */
    struct span id, name;
    const struct jnode *arguments; /* see llm_add_arguments */
    bool is_free_text;
    struct llm_part *content; /* of a result: text and media, or NULL */
    bool is_error;
    struct llm_thought thought;
    const struct jnode *cache_mark; /* or NULL; see LLM_CACHE_MARKS */
    struct llm_part *next;
};

struct llm_turn {
    enum llm_role role;
    struct llm_part *parts;
    struct llm_turn *next;
};

/* What the client takes a tool for. To an upstream, each is a function. */
enum llm_tool_form {
    LLM_FUNCTION,
    LLM_OLD_FUNCTION, /* from chat's "functions" */
    LLM_FREE_TEXT,    /* its one argument is the string "input" */
    LLM_TOOL_SEARCH,
    LLM_ANSWER, /* pacer's own: its arguments are the answer's text */
};

struct llm_tool {
    struct span name, description;
    const struct jnode *schema; /* an object, or NULL */
    const struct jnode *cache_mark;
    bool is_strict;
    enum llm_tool_form form;
    struct span own_name, group; /* as the client knows it */
    struct llm_tool *next;
};

/* What some APIs have and others lack. If the encoder does not take one, a hint is dropped, and
 * any other makes the model ineligible. */
enum llm_option {
    LLM_TEMPERATURE,
    LLM_TOP_P,
    LLM_TOP_K,
    LLM_SEED,
    LLM_FREQUENCY_PENALTY,
    LLM_PRESENCE_PENALTY,
    LLM_USER_ID,
    LLM_VERBOSITY,
    LLM_SERVICE_TIER,
    LLM_CACHE_KEY,
    LLM_CACHE_MARKS,  /* the first; take it if the `cache_mark`s are written */
    LLM_IMAGE_DETAIL, /* likewise */
    LLM_STRICT_TOOLS, /* likewise, for `is_strict` */
    LLM_REASONING,    /* llm_effort and llm_thinking_budget take it */
    LLM_HINTS,
    LLM_STOP = LLM_HINTS, /* a string or a list; if it is not taken, pacer cuts the text */
    LLM_ONE_CALL,         /* if it is not taken, the client gets only the answer's first call */
    LLM_FORCED_TOOL,      /* set with LLM_TOOLS_ANY and LLM_TOOLS_NAMED */
    LLM_FORMAT,           /* the answer must be JSON: see `format` */
    LLM_PREFILL,          /* the last turn is the assistant's, and the answer must go on with it */
    LLM_CACHE_RETENTION,
    LLM_CACHE_OPTIONS,
    LLM_OPTION_COUNT
};

/* An encoder may rely on all this:
 * - Parts of `system` are text. It ends with the workflow's instructions.
 * - There is a turn, and none is empty. Unless the codec has `has_system_turns`, none is the
 *   system's, and user and assistant alternate. Either may be first, or last.
 * - Each call has one result in the next turn. Results open their turn, in the order of the calls.
 * - Call ids are unique. They and tools' names are letters, digits, '_' and '-'; names at most 64.
 * - Thinking is only that of the model's own maker, and stands before the part that it signs.
 * - There are at most four cache marks.
 * - The cap and the thinking are within the budget. */
struct llm_request {
    const struct request_shape *shape; /* the model, its abilities, and whether this only counts */
    struct span model;
    int64_t max_output_tokens; /* or NONE */
    bool stream;
    struct llm_part *system;
    struct llm_turn *turns, *last_turn;

    struct llm_tool *tools;
    enum { LLM_TOOLS_AUTO, LLM_TOOLS_NONE, LLM_TOOLS_ANY, LLM_TOOLS_NAMED } tool_choice;
    struct span tool_name;

    struct llm_format {
        const struct jnode *schema; /* an object; NULL for any JSON object */
        struct span name, description;
        bool is_strict;
    } format;

    /* Ask llm_effort or llm_thinking_budget for how much. */
    struct llm_thinking {
        enum { LLM_THINKING_UNSAID, LLM_THINKING_OFF, LLM_THINKING_ON } mode;
        enum effort effort;
        int64_t budget;  /* or NONE */
        bool shows_text; /* the client wants to read it */
    } thinking;

    /* Each is the value of a member of the body, or NULL where the caller left the default. */
    const struct jnode *options[LLM_OPTION_COUNT];

    /* The helpers' own. */
    struct translation *translation;
    struct arena *arena;
    struct error *error;
    struct llm_part **next_part;
    const struct jnode *last_mark; /* a cache mark for the last part */
    unsigned taken;                /* a bit for each option */
    size_t tools_read;
    struct buf text;
    struct jdoc doc;
};

static inline struct span llm_name_of(const struct jnode *member) {
    return jnode_inner(member - 1);
}

/* Lists a member in the trace as dropped. */
void llm_drop(struct llm_request *r, struct span member);
/* Makes the model ineligible, and returns false. The message is the API's title, "has no place
 * for", the member in quotes, and `detail`, such as " by URL". It must quote no prompt text. */
bool llm_refuse(struct llm_request *r, struct span member, const char *detail);
