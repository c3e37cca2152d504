/* request.h: what pacer reads in a request, and how it edits one to fit a budget and a model.
 * Pure functions. Facts hold no pointer into the scanned document, but spans borrow its text. */
#pragma once
#include "core/api/abilities.h"
#include "core/api/api.h"
#include "core/api/edits.h"
#include "core/api/references.h"
#include "core/api/usage.h"
#include "core/tokens/counter.h"
#include "lib/base/error.h"
#include "lib/json/edit.h"

/* What a request asks for that can raise its price. */
struct request_extras {
    struct service service;
    bool marks_cache, marks_cache_for_long;
    bool wants_audio, may_search;
};

struct request_facts {
    bool stream, wants_usage;
    int64_t max_output_tokens;    /* the caller's own cap, or NONE */
    int64_t choices;              /* answers asked for, over all prompts */
    int64_t input_tokens;         /* estimated; inline images and files are left out */
    int64_t longest_input_tokens; /* of one prompt, where a request holds several */
    bool json_output, has_tools, forces_tool;
    bool has_pacer_member;
    bool has_own_history;          /* seals or ids from a reply that pacer translated */
    bool has_media, has_token_ids; /* input that is not text */
    bool hosted_tools;             /* the provider runs them, so the call can act on the world */
    struct request_extras extras;
    struct references pins; /* to state that one provider holds */
};

/* String nodes, valid as long as the document; NULL where the request has none. */
struct request_names {
    const struct jnode *model, *user;
};

/* Refuses, with a message for the caller, what pacer could not budget safely: a repeated key or a
 * wrong type among the members that it reads. The rest is for the upstream to judge. */
MUST_USE bool request_read(enum api api, const struct jnode *body, struct request_facts *facts,
                           struct request_names *names, struct error *error);

/* Sets the two input counts again, for a body that request_read accepted. Any thread. */
void request_count(enum api api, const struct jnode *body, const struct counter *counter,
                   struct request_facts *facts);

/* What one attempt's request must look like. */
struct request_shape {
    enum kind kind;
    struct span model;         /* absent to leave it alone */
    int64_t max_output_tokens; /* or NONE */
    struct thinking thinking;
    struct abilities abilities;
    unsigned without; /* the EDIT_BITs that the model has refused */
    struct span instructions;
    char tenant_tag[17];    /* hex or empty. On Messages, it opens the system prompt */
    bool past_is_edited;    /* so signed thinking no longer holds */
    bool may_lack_thinking; /* its turns were translated, or have had thinking taken out */
    bool is_listed;         /* the catalogue has the model, so its abilities are whole */
    bool add_usage;         /* ask for usage on a stream */
    bool add_stream;        /* ask for a stream, though the caller did not */
    bool asks_flex;         /* for that service tier, which the caller did not */
    bool counting; /* for a token-counting route, which takes no cap; and for a compaction */
};

/* Adds the edits to a body that request_read accepted. An edit never raises a cap or turns thinking
 * on. Adds their EDIT_BITs to `*made`. False, with the reason, if the shape is below a minimum of
 * the API. */
MUST_USE bool request_edit(enum api api, const struct jnode *body,
                           const struct request_facts *facts, const struct request_shape *shape,
                           struct jedit *edit, unsigned *made, struct error *error);
