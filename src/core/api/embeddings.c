#include "core/api/codec.h"
#include "core/api/prompt_size.h"

static bool read_request(const struct members *m, struct request_facts *facts,
                         struct error *error) {
    (void)error; /* engines take other inputs too, such as `messages` */
    size_prompts(m->counter, m->at[M_INPUT], facts);
    return true;
}

static void read_whole(struct reply *reply, struct reply_step *step) {
    reply_keep_names(reply, step->json);
    usage_read(jnode_get(step->json, "usage"), USAGE_EMBEDDING, &reply->usage, &reply->billing);
    if (!jnode_has_type(jnode_get(step->json, "data"), J_ARRAY))
        reply_break(step, "its reply has no data");
}

const struct codec embeddings_codec = {.read_request = read_request, .read_whole = read_whole};
