/* decode.h: what the decoders of a client's request share. One thread at a time.
 * A function that returns false has said why, unless the arena is full. */
#pragma once
#include "core/api/answer/writing.h"
#include "core/api/translate/llm.h"

/* Sorts the body's members into options, hints that no API shares, and what cannot be translated.
 * `own` has the NAMES that the decoder reads itself. */
MUST_USE bool llm_read_members(struct llm_request *r, const struct jnode *body,
                               const char *const *own);
/* Drops the members of an inner object that are not among the NAMES, unless they are empty. */
void llm_drop_others(struct llm_request *r, const struct jnode *object, const char *const *known);
/* Sets an option that many parts may have, if this is the first. Accepts NULL. */
void llm_note(struct llm_request *r, enum llm_option option, const struct jnode *value);
/* Each accepts NULL. `member` is the top-level one that they stand in. */
void llm_read_effort(struct llm_request *r, const struct jnode *effort, const struct jnode *member);
void llm_read_budget(struct llm_request *r, const struct jnode *tokens, const struct jnode *member);
/* Anthropic's object, which others have adopted. */
void llm_read_thinking(struct llm_request *r, const struct jnode *thinking);
/* `holder` has the schema, with its name and so on. */
MUST_USE bool llm_read_format(struct llm_request *r, const struct jnode *format,
                              const struct jnode *holder);

/* `holder` has its name, description and strictness. A later one of the same name is left out. */
MUST_USE bool llm_read_tool(struct llm_request *r, struct llm_tool tool,
                            const struct jnode *holder);
/* OpenAI's "custom" tool. */
MUST_USE bool llm_read_free_text_tool(struct llm_request *r, struct span group,
                                      const struct jnode *holder);
/* In any API's form. Call it after the tools have been read. */
MUST_USE bool llm_read_tool_choice(struct llm_request *r, const struct jnode *choice);
/* The name by which upstreams know a tool. `group` may be empty. */
struct span llm_tool_name(struct llm_request *r, struct span group, struct span name);

/* Each part goes to the turn, or the result, that was begun last. `holder` is the object that may
 * have its cache mark, or NULL. */
MUST_USE bool llm_begin_turn(struct llm_request *r, enum llm_role role);
/* By its name in any API. */
MUST_USE bool llm_begin_turn_of(struct llm_request *r, const struct jnode *role);
/* NULL if there is no room. */
struct llm_part *llm_add_part(struct llm_request *r, struct llm_part part,
                              const struct jnode *holder);
MUST_USE bool llm_read_text(struct llm_request *r, const struct jnode *string,
                            const struct jnode *holder);
/* From a URL, a data URL, or `part.data`. A file of text becomes text. */
MUST_USE bool llm_read_medium(struct llm_request *r, struct llm_part part, const struct jnode *url,
                              const struct jnode *holder);
/* A string, null, or a list of parts. */
typedef bool llm_part_reader(struct llm_request *r, const struct jnode *part);
MUST_USE bool llm_read_content(struct llm_request *r, const struct jnode *content,
                               llm_part_reader *read);
/* Its id may end with a seal. */
MUST_USE bool llm_read_call(struct llm_request *r, struct llm_part call,
                            const struct jnode *holder);
MUST_USE bool llm_read_result(struct llm_request *r, struct llm_part result,
                              const struct jnode *content, llm_part_reader *read,
                              const struct jnode *holder);
/* Adds what a seal holds; or the thought itself if `maker`, which may be NULL, is the model's. */
MUST_USE bool llm_read_thought(struct llm_request *r, struct llm_thought thought, const char *maker,
                               const struct jnode *signature);

/* These give text in the arena. The last takes what has been put in `r->text`. */
struct span llm_escape(struct llm_request *r, struct span plain);
const struct jnode *llm_constant(struct llm_request *r, const char *json);
struct span llm_keep_text(struct llm_request *r);
