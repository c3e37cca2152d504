/* openai.h: what the encoders of chat and Responses write alike. One thread at a time. */
#pragma once
#include "core/api/translate/encode.h"

/* Whether the cache marks are in a form that this model takes. If so, they count as translated. */
bool openai_takes_marks(struct llm_request *r);
/* Adds one as the caller named it. Accepts NULL. */
void openai_add_mark(const struct jnode *cache_mark, struct buf *out);
/* The members of a function; and of a format that has a schema. */
void openai_add_function(struct llm_request *r, const struct llm_tool *tool, bool says_lax,
                         struct buf *out);
void openai_add_schema_format(struct llm_request *r, struct buf *out);
/* Adds "tool_choice" and "parallel_tool_calls". */
void openai_add_tool_choice(struct llm_request *r, bool nests_name, struct buf *out);
void openai_add_options(struct llm_request *r, struct buf *out);
