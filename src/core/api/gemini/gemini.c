/* Google's generateContent, as the Gemini API and Vertex serve it: how its replies are read, and
 * its codec. An event has the layout of a whole reply, with only the new parts. */
#include "core/api/gemini/gemini.h"

#include "core/api/prompt_size.h"
#include "core/api/translate/translator.h"

static const struct jnode *candidate_of(const struct jnode *json) {
    return jnode_first(jnode_get(json, "candidates"));
}

static const struct jnode *parts_of(const struct jnode *candidate) {
    return jnode_get(jnode_get(candidate, "content"), "parts");
}

static bool is_thought(const struct jnode *part) {
    return jnode_has_type(jnode_get(part, "thought"), J_TRUE);
}

static enum finish finish_in(const struct jnode *json, const struct jnode *candidate) {
    /* Vertex gives numbers if the URL asks for them. */
    static const enum finish numbered[] = {FINISH_NONE, FINISH_STOP, FINISH_LENGTH, FINISH_FILTER,
                                           FINISH_FILTER};
    const struct jnode *reason = jnode_get(candidate, "finishReason");
    int64_t number = jnode_count(reason);
    if (!candidate && jnode_is_set(jnode_get(jnode_get(json, "promptFeedback"), "blockReason")))
        return FINISH_FILTER;
    if (number != NONE)
        return number < (int64_t)COUNT(numbered) ? numbered[number] : FINISH_UNKNOWN;
    return jnode_is(reason, "FINISH_REASON_UNSPECIFIED") ? FINISH_NONE : finish_of(reason);
}

static void observe_part(struct reply *reply, struct reply_step *step, const struct jnode *part) {
    const struct jnode *call = jnode_get(part, "functionCall");
    reply->may_be_quiet = is_thought(part); /* summaries of thought come far apart */
    reply_add_content(reply, step, reply->may_be_quiet ? CONTENT_REASONING : CONTENT_TEXT,
                      jnode_get(part, "text"));
    if (call) {
        reply_add_content(reply, step, CONTENT_TOOL, jnode_get(call, "name"));
        reply->output_size += size_of_json(NULL, jnode_get(call, "args"));
    }
}

/* No event marks the end of a stream, so that is where the response ends. */
static void observe_event(struct reply *reply, struct reply_step *step) {
    const struct jnode *json = step->json, *candidate = candidate_of(json);
    if (!reply->id.at || !reply->model.at) {
        reply_keep_name(reply, &reply->id, jnode_inner(jnode_get(json, "responseId")));
        reply_keep_name(reply, &reply->model, jnode_inner(jnode_get(json, "modelVersion")));
    }
    JNODE_EACH(part, parts_of(candidate))
        observe_part(reply, step, part);
    usage_read_gemini(jnode_get(json, "usageMetadata"), &reply->usage, &reply->billing);
    /* A search is billed by the prompt or by the query, depending on the model. */
    reply->billing.lacks_a_part |= jnode_first(jnode_get(jnode_get(candidate, "groundingMetadata"),
                                                         "webSearchQueries")) != NULL;
    reply->finish = MAX(reply->finish, finish_in(json, candidate));
    reply->all_finished = reply->finish != FINISH_NONE;
    if (reply->finish == FINISH_FAILED ||
        (reply->finish == FINISH_TOOL_CALL && !reply->has_tool_call))
        reply_break(step, REPLY_GAVE_UP);
}

static void observe_whole(struct reply *reply, struct reply_step *step) {
    observe_event(reply, step);
    if (!candidate_of(step->json) && reply->finish == FINISH_NONE)
        reply_break(step, "its reply has no candidates");
}

static void read_part(const struct jnode *part, struct translator *t) {
    const struct jnode *call = jnode_get(part, "functionCall");
    struct span text = jnode_inner(jnode_get(part, "text"));
    struct span signature = jnode_inner(jnode_get(part, "thoughtSignature"));
    bool is_reasoning = is_thought(part);
    if (is_reasoning)
        translator_reasoning(t, text);
    if (signature.len)
        translator_signature(t, (struct llm_thought){.signature = signature});
    if (!is_reasoning)
        translator_text(t, text);
    if (jnode_inner(jnode_get(call, "name")).len) { /* it comes whole, so one key serves all */
        translator_call(t, 0, jnode_inner(jnode_get(call, "id")),
                        jnode_inner(jnode_get(call, "name")));
        translator_arguments_object(t, 0, jnode_get(call, "args"));
        translator_close(t);
    }
}

static void read_reply(const struct jnode *json, struct translator *t) {
    const struct jnode *candidate = candidate_of(json);
    JNODE_EACH(part, parts_of(candidate))
        read_part(part, t);
    translator_finish_word(t, jnode_get(candidate, "finishReason"));
}

const struct codec gemini_codec = {
    .title = "the Gemini API",
    .generates = true,
    .observe_whole = observe_whole,
    .observe_event = observe_event,
    .encode = gemini_encode,
    .read_event = read_reply,
    .read_body = read_reply,
    .call_id_max = 64,
    .count_member = "totalTokens",
};
