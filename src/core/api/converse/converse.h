/* converse.h: the parts of the Converse codec. Private to it. */
#pragma once
#include "core/api/codec.h"

/* Where the models behind Converse differ. If one lacks what a request cannot do without, such as a
 * forced tool, Bedrock says so and the next model is asked. */
enum converse_trait {
    CACHES = 1 << 0,
    GOES_ON = 1 << 1, /* with a last turn of the assistant's */
    LACKS_SCHEMAS = 1 << 2,
    LACKS_SAMPLING = 1 << 3,
    RESULTS_HAVE_STATUS = 1 << 4,
    RESULTS_HOLD_IMAGES = 1 << 5,
    RESULTS_HOLD_DOCUMENTS = 1 << 6,
    RESULTS_STAND_ALONE = 1 << 7, /* in their turn */
    ALWAYS_THINKS = 1 << 8,       /* for the others, a request without an effort turns it off */
    IS_CLAUDE = 1 << 9,           /* which also caches tools, and for an hour */
    IS_NOVA = 1 << 10,
};

bool converse_encode(struct llm_request *r, struct buf *out);
/* Adds "system" and "messages". Without `has_tools`, calls and results become text. */
MUST_USE bool converse_add_conversation(struct llm_request *r, unsigned traits, bool has_tools,
                                        struct buf *out);
/* Adds a cache point to a list, if there is a mark and the model takes it. */
void converse_add_cache_point(const struct jnode *mark, unsigned traits, struct buf *out);
