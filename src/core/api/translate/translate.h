/* translate.h: writes a request of one API in another, through the neutral form of llm.h.
 * One thread at a time. */
#pragma once
#include "core/api/translate/translator.h"

enum { TRANSLATION_DROPPED_MAX = 256 };

struct translation {
    enum api from, to;
    const struct request_shape *shape;
    struct translator *translator; /* has the key for seals, and is told how to write the reply */

    /* Results. */
    int64_t max_output_tokens;                 /* or NONE */
    unsigned made;                             /* EDIT_BITs */
    char dropped[TRANSLATION_DROPPED_MAX + 1]; /* members' names, with commas between */
};

/* For a body that request_read accepted. False, with a reason that names the member and quotes no
 * prompt text, if meaning would be lost or `out` is too small. If the upstream's codec has `edit`,
 * the result must still be put to request_edit, with `max_output_tokens` as the cap. */
MUST_USE bool translate_request(struct translation *translation, const struct jnode *body,
                                struct buf *out, struct error *error);

/* For translate.c: what makes a decoded request what llm.h promises. */
MUST_USE bool llm_arrange_turns(struct llm_request *r);
void llm_limit_thinking(struct llm_request *r);
