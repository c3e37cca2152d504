/* openai.h: what the encoders of chat and Responses write alike. One thread at a time. */
#pragma once
#include "core/api/translate/encode.h"

/* Whether the cache marks are in a form that this model takes. If so, they count as translated. */
bool openai_takes_marks(struct llm_request *r);
/* Adds one as the caller named it. Accepts NULL. */
void openai_add_mark(const struct jnode *cache_mark, struct buf *out);
/* Adds a member with the parts, as one string if they allow that, and ends the object that is open.
 */
typedef bool openai_part_writer(struct llm_request *r, const struct llm_part *part, bool marks,
                                struct buf *out);
MUST_USE bool openai_add_content(struct llm_request *r, const struct llm_part *parts,
                                 const char *name, bool marks, openai_part_writer *add_part,
                                 struct buf *out);
/* Adds "tools", and the choice among them. Chat `nests` a function in a member of that name. */
void openai_add_tools(struct llm_request *r, bool nests, struct buf *out);
/* Adds the members of a format that has a schema. */
void openai_add_schema_format(struct llm_request *r, struct buf *out);
void openai_add_options(struct llm_request *r, struct buf *out);
