/* encode.h: what the encoders of a neutral request share. One thread at a time.
 * What adds a member adds a comma first, if one is due. */
#pragma once
#include "core/api/answer/writing.h"
#include "core/api/translate/llm.h"

#define LLM_EACH(type, one, list)                                                                  \
    for (const struct type *(one) = (list); (one); (one) = (one)->next)

/* The text of a turn that an API needs and the caller did not send. */
#define LLM_FILLER "."

/* The option's value, which then counts as translated; or NULL. */
const struct jnode *llm_take(struct llm_request *r, enum llm_option option);
/* Takes it, and adds it as a member, if it is set. */
void llm_add_option(struct llm_request *r, enum llm_option option, const char *name,
                    struct buf *out);
/* The same for a number, unless it is outside the range. */
void llm_add_number(struct llm_request *r, enum llm_option option, const char *name, double least,
                    double most, struct buf *out);
/* The same for LLM_STOP, as a list, unless it has more than `most` sequences. */
void llm_add_stop(struct llm_request *r, const char *name, size_t most, struct buf *out);
/* The same for LLM_USER_ID. What is not a short plain word, such as an address, is hashed. */
void llm_add_user(struct llm_request *r, const char *name, struct buf *out);

/* Only white space, which some APIs refuse as a text. */
bool llm_is_blank(struct span text);
/* Adds a member with the text parts of a list, and a blank line between them. */
void llm_add_text(const struct llm_part *parts, const char *name, struct buf *out);
/* Whether all are text; and, `with_marks`, none has a cache mark. */
bool llm_is_plain_text(const struct llm_part *parts, bool with_marks);
/* Whether the mark asks for an hour, where five minutes are usual. */
bool llm_mark_is_long(const struct jnode *cache_mark);
/* The type of a medium, guessed from its URL if need be. Absent if that does not tell. */
struct span llm_media_type(const struct llm_part *part);
/* Adds a member that is the medium's URL, or a data URL. */
void llm_add_url(const struct llm_part *part, const char *name, struct buf *out);

/* Adds a call's arguments as an object. False, after llm_refuse, if they are none. */
MUST_USE bool llm_add_arguments(struct llm_request *r, const struct llm_part *call,
                                const char *name, struct buf *out);
/* The same as a string of JSON. */
void llm_add_arguments_text(struct llm_request *r, const struct llm_part *call, const char *name,
                            struct buf *out);

/* The effort to ask for: of the EFFORT_BITs `offered`, the nearest that the model takes.
 * EFFORT_UNSET for no member at all. With thinking off it is EFFORT_NONE, or the least there is. */
enum effort llm_effort(struct llm_request *r, unsigned offered);
/* The tokens to think for, which leave room for an answer: 0 for off, and NONE for no member, as
 * when there is no room for `least`. */
int64_t llm_thinking_budget(struct llm_request *r, int64_t least);
/* Whether a tool loop is running whose first turn has no signed thinking. */
bool llm_loop_lacks_thinking(const struct llm_request *r);

/* These two meet LLM_FORMAT where the API has no member for it. Call them before writing anything.
 * The first adds a tool and forces a call, which the client gets as text; false if the model or the
 * request rules that out. The second, for a format without a schema, adds to the system prompt. */
bool llm_format_by_tool(struct llm_request *r);
bool llm_format_by_instruction(struct llm_request *r);

/* How an API wants a JSON schema. Nothing that passes the result fails the caller's schema, but for
 * the keywords that move into a description. */
struct schema_rules {
    const char *const *keywords; /* NAMES: those that it takes; NULL for all */
    bool closes_objects;         /* "additionalProperties": false */
    bool requires_all;           /* every property */
    bool ref_stands_alone;       /* "$ref" may have no member beside it */
    bool has_few_bounds;         /* "minItems" only at 0 or 1, and only the common formats */
};
/* Adds a member. A NULL schema is an object without properties, and the root gets a missing type.
 * `description` is put before the root's own. `rules` may be NULL. */
void llm_add_schema(const struct jnode *schema, struct span description,
                    const struct schema_rules *rules, const char *name, struct buf *out);
/* The same for a strict tool's schema or, with NULL, the format's, where the upstream enforces only
 * some keywords. The reply is then checked for the others. */
void llm_add_enforced_schema(struct llm_request *r, const struct llm_tool *tool,
                             struct span description, const struct schema_rules *rules,
                             const char *name, struct buf *out);
/* Whether it has an object that takes members of any name, which closing would empty. */
bool llm_schema_is_open(const struct jnode *schema);
/* Whether it has a property that is not required. */
bool llm_schema_has_optional(const struct jnode *schema);
