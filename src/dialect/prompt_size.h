/* prompt_size.h: estimates tokens in scanned JSON, in hundredths. Pure functions.
 * All accept NULL. */
#pragma once
#include "dialect/request.h"

int64_t size_of_string(const struct jnode *string);
/* For what a model reads as JSON, keys and all: tool definitions and schemas. */
int64_t size_of_json(const struct jnode *value);
/* A string, or a list of messages or items. Images, audio and files are left out.
 * Adds to `pins` whatever refers to state that a provider holds. */
int64_t size_of_conversation(const struct jnode *value, struct references *pins);
/* A string, a list of token ids, or a list of either. Sets the input counts, and returns how many
 * prompts there are. */
int64_t size_prompts(const struct jnode *value, struct request_facts *facts);
