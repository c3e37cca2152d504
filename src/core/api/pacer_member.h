/* pacer_member.h: the request's member "pacer", which holds context items and a list of tools.
 * Pure functions. */
#pragma once
#include "core/api/codec.h"

enum { PACER_ITEMS_MAX = 4096, PACER_TOOLS_MAX = 256 };

/* Whether the API takes a conversation, which can be packed. */
static inline bool api_has_conversation(enum api api) {
    return codecs[api]->text_part != NULL;
}

/* False, with a message for the caller, on an unknown or repeated key or a wrong type. */
MUST_USE bool pacer_member_check(enum api api, const struct jnode *member, struct error *error);
/* Notes the member, and adds its items as they were sent to the input counts. Accepts NULL. */
void pacer_member_count(const struct jnode *member, const struct counter *counter,
                        struct request_facts *facts);
