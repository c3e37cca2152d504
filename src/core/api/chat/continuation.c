/* Which requests an engine can continue, and how they are written for that. */
#include "core/api/answer/writing.h"
#include "core/api/chat/partial.h"
#include "core/api/members.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

/* vLLM and SGLang write so many tokens for a completion that sets no cap. */
enum { COMPLETION_DEFAULT_CAP = 16 };

/* Engines have many ways to constrain an answer or add to a reply, and more with each release. So
 * these list what is known to be harmless, and any other member rules both out. */
/* clang-format off */
static const char *const plain_members[] = {
    "model", "messages", "prompt", "stream", "stream_options", "user", "safety_identifier",
    "metadata", "store", "service_tier", "priority", "keep_alive",
    "max_tokens", "max_completion_tokens", "n_predict", "min_tokens", "ignore_eos", "stop",
    "stop_token_ids", "temperature", "top_p", "top_k", "min_p", "typical_p", "seed", "logit_bias",
    "presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty",
    "cache_salt", "cache_prompt", "prompt_cache_key", "parallel_tool_calls",
    "chat_template_kwargs", "reasoning_effort", "thinking_token_budget", "thinking_budget_tokens"};
static const char *const schema_members[] = {
    "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
    "json_schema", "grammar", "regex", "ebnf"};
/* clang-format on */

static enum leeway leeway_of_member(const struct jnode *key) {
    const struct jnode *value = jnode_value(key);
    if (is_empty(value) || jnode_index(key, plain_members, COUNT(plain_members)) != NONE)
        return LEEWAY_CONTINUE;
    if (jnode_is(key, "response_format"))
        return format_is_json(value) ? LEEWAY_STREAM : LEEWAY_CONTINUE;
    if (jnode_index(key, schema_members, COUNT(schema_members)) != NONE)
        return LEEWAY_STREAM;
    bool is_default = is_one_of(key, NAMES("n", "best_of"))
                          ? jnode_count(value) == 1
                          : is_one_of(key, NAMES("logprobs", "echo")) && value->type == J_FALSE;
    return is_default ? LEEWAY_CONTINUE : LEEWAY_NONE;
}

static const struct jnode *last_of(const struct jnode *list) {
    const struct jnode *last = NULL;
    JNODE_EACH(element, list)
        last = element;
    return last;
}

/* llama.cpp repeats a caller's own start of the answer in a whole reply, but not in a stream. */
static bool has_plain_prompt(enum api api, const struct jnode *body) {
    if (api == API_COMPLETIONS)
        return jnode_has_type(jnode_get(body, "prompt"), J_STRING);
    const struct jnode *last = last_of(jnode_get(body, "messages"));
    return api == API_CHAT && jnode_has_type(last, J_OBJECT) &&
           !jnode_is(jnode_get(last, "role"), "assistant");
}

enum leeway continuation_leeway(enum api api, const struct jnode *body) {
    enum leeway leeway = has_plain_prompt(api, body) ? LEEWAY_CONTINUE : LEEWAY_NONE;
    JNODE_EACH_KEY(key, body) {
        enum leeway own = leeway ? leeway_of_member(key) : LEEWAY_NONE;
        leeway = MIN(leeway, own);
    }
    return leeway;
}

bool continuation_may_join_tokens(const struct jnode *body) {
    if (!is_empty(jnode_get(body, "stop")))
        return true;
    for (size_t i = 0; body && i < body->size; i++)
        if (body[i].type == J_STRING && (body[i].wide || body[i].coded))
            return true;
    return false;
}

static const char *const cap_names[] = {"max_tokens", "max_completion_tokens", "n_predict"};

int64_t continuation_cap(enum api api, enum kind kind, const struct jnode *body) {
    int64_t cap = NONE;
    for (size_t i = 0; i < COUNT(cap_names); i++)
        cap = tighter_limit(cap, jnode_count(jnode_get(body, cap_names[i])));
    bool has_default =
        api == API_COMPLETIONS && kind != KIND_LLAMACPP && !jnode_get(body, "max_tokens");
    return has_default ? tighter_limit(cap, COMPLETION_DEFAULT_CAP) : cap;
}

static void turn_on(struct jedit *edit, const struct jnode *object, const char *name) {
    buf_add_text(jedit_set(edit, object, name), "true");
}

enum running_counts continuation_ask_for_counts(const struct jnode *body,
                                                enum running_counts counts, struct jedit *edit) {
    const struct jnode *options = jnode_get(body, "stream_options");
    turn_on(edit, body, "stream");
    if (counts == COUNTS_IN_TIMINGS)
        turn_on(edit, body, "timings_per_token");
    if (counts == COUNTS_IN_LOGPROBS)
        turn_on(edit, body, "logprobs");
    if (!jnode_has_type(options, J_OBJECT)) {
        buf_printf(jedit_set(edit, body, "stream_options"), "{\"include_usage\":true%s}",
                   counts == COUNTS_IN_USAGE ? ",\"continuous_usage_stats\":true" : "");
        return counts;
    }
    turn_on(edit, options, "include_usage");
    if (counts != COUNTS_IN_USAGE)
        return counts;
    if (jnode_has_type(jnode_get(options, "continuous_usage_stats"), J_TRUE))
        return COUNTS_NONE;
    turn_on(edit, options, "continuous_usage_stats");
    return counts;
}

static void lower_caps(const struct partial *p, const struct jnode *body, struct jedit *edit) {
    int64_t least = jnode_count(jnode_get(body, "min_tokens")), used = p->carried + p->doubt;
    if (least > 0)
        buf_add_int(jedit_set(edit, body, "min_tokens"), MAX(least - used, 0));
    for (size_t i = 0; p->cap != NONE && i < COUNT(cap_names); i++) {
        int64_t own = jnode_count(jnode_get(body, cap_names[i]));
        if (own != NONE || (i == 0 && p->api == API_COMPLETIONS))
            buf_add_int(jedit_set(edit, body, cap_names[i]),
                        MAX(tighter_limit(own, p->cap) - used, 1));
    }
}

static void add_stop(struct buf *stops, const struct jnode *string) {
    struct buf text = buf_with_limit(stops->limit);
    jnode_add_text(&text, string);
    buf_add(stops, (struct span){(const char *)&text.len, sizeof text.len});
    buf_add(stops, buf_span(&text));
    stops->failed |= text.failed;
    buf_free(&text);
}

static void start_join(struct partial *p, const struct jnode *stop, enum kind kind, bool trims) {
    struct join *join = &p->join;
    buf_clear(&join->before);
    buf_clear(&join->stops);
    buf_clear(&join->held);
    for (struct span rest = buf_span(&p->text); rest.len;)
        text_add_code_point(&join->before, jnode_take_character(&rest));
    struct span solid = span_trim(buf_span(&join->before));
    join->sent =
        trims && solid.len ? (size_t)(solid.at + solid.len - join->before.data) : join->before.len;
    if (jnode_has_type(stop, J_STRING))
        add_stop(&join->stops, stop);
    JNODE_EACH(one, stop)
        add_stop(&join->stops, one);
    p->is_estimated |= p->work.texts && p->work.output == NONE;
    p->carried = trims ? p->solid_tokens : p->tokens;
    /* Its events hold one token each, so a first one that starts with several is an echo. */
    join->may_echo = kind == KIND_LLAMACPP && p->api == API_CHAT && p->carried > 1;
    p->work = (struct request_work){NONE, NONE, NONE, 0};
    p->continues = true;
}

void continuation_edit(struct partial *p, const struct jnode *body, enum kind kind, bool trims,
                       struct jedit *edit) {
    start_join(p, jnode_get(body, "stop"), kind, trims);
    struct span sent = span_head(buf_span(&p->join.before), p->join.sent);
    const struct jnode *prompt = jnode_get(body, p->api == API_CHAT ? "messages" : "prompt");
    struct buf *out = jedit_splice(edit, (struct span){prompt->at + prompt->len - 1, 0});
    if (p->api == API_CHAT) {
        buf_add_text(out, ",{\"role\":\"assistant\",\"content\":");
        jwrite_string(out, sent);
        buf_add_char(out, '}');
        turn_on(edit, body, "continue_final_message");
        buf_add_text(jedit_set(edit, body, "add_generation_prompt"), "false");
    } else {
        jwrite_inner(out, sent);
    }
    lower_caps(p, body, edit);
    edit->text.failed |= p->join.before.failed || p->join.stops.failed;
}
