/* prompt_size.h: counts tokens in scanned JSON, in hundredths. Pure functions, for any thread.
 * All accept a NULL node. A NULL counter gives the plain estimate. */
#pragma once
#include "core/api/request.h"
#include "core/tokens/counter.h"

/* Notes a `cache_control` object, if it is set. */
void note_cache_mark(const struct jnode *mark, struct request_facts *facts);

/* The plain estimate. */
int64_t size_of_string(const struct jnode *string);
int64_t size_of_text(const struct counter *counter, const struct jnode *string);
/* For what a model reads as JSON, keys and all: tool definitions and schemas. */
int64_t size_of_json(const struct counter *counter, const struct jnode *value);
/* One message or item, with what a chat template puts around it. Images, audio and files are left
 * out. */
int64_t size_of_message(const struct counter *counter, const struct jnode *message);
/* A string, or a list of messages or items: the sum of their sizes. Notes in `facts`, which may be
 * NULL, any media and whatever refers to state that a provider holds. */
int64_t size_of_conversation(const struct counter *counter, const struct jnode *value,
                             struct request_facts *facts);
static inline void set_input_size(struct request_facts *facts, int64_t size) {
    facts->input_tokens = facts->longest_input_tokens = estimate_tokens(size);
}
/* A string, a list of token ids, or a list of either. Sets the input counts, and returns how many
 * prompts there are. */
int64_t size_prompts(const struct counter *counter, const struct jnode *value,
                     struct request_facts *facts);
