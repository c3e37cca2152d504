/* OpenAI's Embeddings: a codec with no output and no stream. */
#include "core/api/codec.h"
#include "core/api/prompt_size.h"

static bool inspect(const struct members *m, struct request_facts *facts, struct error *error) {
    (void)error; /* engines take other inputs too, such as `messages` */
    size_prompts(m->counter, m->at[M_INPUT], facts);
    return true;
}

static void observe_whole(struct reply *reply, struct reply_step *step) {
    reply_keep_names(reply, step->json);
    usage_read(jnode_get(step->json, "usage"), USAGE_EMBEDDING, &reply->usage, &reply->billing);
    if (!jnode_has_type(jnode_get(step->json, "data"), J_ARRAY))
        reply_break(step, "its reply has no data");
}

const struct codec embeddings_codec = {
    .members = TAKES(M_INPUT),
    .turns = "input",
    .inspect = inspect,
    .observe_whole = observe_whole,
    .errors_have_usage = true,
    .write_error = api_error_write_openai,
};
