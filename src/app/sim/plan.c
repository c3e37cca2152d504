#include "app/sim/plan.h"

#include <math.h>

#include "core/api/codec.h"
#include "core/engine/metrics.h"

enum {
    COMPLETIONS_DEFAULT_CAP = 16,
    CHOICES_MAX = 128,
    OUTPUT_TOKENS_MAX = 1000000, /* over all choices */
    DEFAULT_DIMENSIONS = 64,
    DIMENSIONS_MAX = 8192,
    VECTORS_MAX = 2048,
    NUMBERS_MAX = 1 << 21, /* over all vectors */
};
#define PROMPT_BYTES_MAX (64 * MIB)

/* Adds the strings and numbers in a value, so that spacing and escapes make no difference. */
static void add_content(struct buf *out, const struct jnode *value) {
    for (const struct jnode *node = value; value && node < value + value->size; node++) {
        if (node->type == J_STRING)
            jnode_add_text(out, node);
        else if (node->type == J_NUMBER)
            buf_add(out, jnode_raw(node));
        buf_add_char(out, ' ');
    }
}

static bool is_true(const struct jnode *node) {
    return jnode_has_type(node, J_TRUE);
}

static const struct jnode *last_of(const struct jnode *array) {
    const struct jnode *last = NULL;
    JNODE_EACH(element, array)
        last = element;
    return last;
}

/* The message that the answer continues, or NULL. */
static const struct jnode *open_message(enum api api, const struct jnode *body) {
    bool continues = api == API_CHAT && is_true(jnode_get(body, "continue_final_message"));
    return continues ? last_of(jnode_get(body, "messages")) : NULL;
}

struct prefix_chain sim_plan_read_prompt(struct sim_plan *p, const struct jnode *body,
                                         size_t max_blocks) {
    const char *const names[] = {"tools", "system", "instructions", codecs[p->api]->turns};
    struct buf text = buf_with_limit(PROMPT_BYTES_MAX), open = text;
    for (size_t i = 0; i < COUNT(names); i++)
        add_content(&text, jnode_get(body, names[i]));
    uint64_t salt = span_hash(jnode_inner(jnode_get(body, "cache_salt")));
    struct prefix_chain chain = prefix_chain_of(buf_span(&text), salt, max_blocks);
    /* An open message, which ends the text, is part of the answer, so it does not seed it. */
    add_content(&open, open_message(p->api, body));
    p->answer.seed =
        open.len ? prefix_chain_of(span_head(buf_span(&text), text.len - open.len), 0, 0).hash
                 : chain.hash;
    buf_free(&text);
    buf_free(&open);
    return chain;
}

static uint64_t hash_content(const struct jnode *value) {
    struct buf text = buf_with_limit(PROMPT_BYTES_MAX);
    add_content(&text, value);
    uint64_t hash = span_hash(buf_span(&text));
    buf_free(&text);
    return hash;
}

static bool keep_name(struct sim_plan *p, struct span *kept, struct span name,
                      struct error *error) {
    if (name.len > IDENTIFIER_MAX)
        return FAIL(error, "a model's or tool's name may take %d bytes", IDENTIFIER_MAX);
    *kept = arena_copy(&p->memory, name);
    return kept->at || FAIL(error, "out of memory");
}

static bool ends_with_tool_result(const struct jnode *turns) {
    const struct jnode *last = last_of(turns);
    JNODE_EACH(block, jnode_get(last, "content"))
        if (jnode_is(jnode_get(block, "type"), "tool_result"))
            return true;
    return jnode_is(jnode_get(last, "role"), "tool") ||
           jnode_is(jnode_get(last, "type"), "function_call_output");
}

/* Chat wraps a tool, and a choice of one, in "function". The other APIs don't. */
static const struct jnode *unwrap(const struct jnode *tool) {
    const struct jnode *function = jnode_get(tool, "function");
    return function ? function : tool;
}

static const struct jnode *choose_tool(const struct sim_plan *p, const struct jnode *body,
                                       bool forced) {
    const struct jnode *choice = jnode_get(body, "tool_choice");
    if (!codecs[p->api]->tool_schema || jnode_is(choice, "none") ||
        jnode_is(jnode_get(choice, "type"), "none") ||
        (!forced && ends_with_tool_result(jnode_get(body, codecs[p->api]->turns))))
        return NULL;
    struct span wanted = jnode_inner(jnode_get(unwrap(choice), "name"));
    JNODE_EACH(tool, jnode_get(body, "tools")) {
        struct span name = jnode_inner(jnode_get(unwrap(tool), "name"));
        if (name.at && (!wanted.at || span_equal(name, wanted)))
            return unwrap(tool);
    }
    return NULL;
}

static const struct jnode *output_schema(enum api api, const struct jnode *body) {
    if (api == API_CHAT || api == API_COMPLETIONS)
        return jnode_get(jnode_get(jnode_get(body, "response_format"), "json_schema"), "schema");
    const struct jnode *settings = jnode_get(body, api == API_MESSAGES ? "output_config" : "text");
    return jnode_get(jnode_get(settings, "format"), "schema");
}

/* Sets the answer's form, and the length that its body has if left alone. */
static bool plan_body(struct sim_plan *p, const struct jnode *body,
                      const struct request_facts *facts, int64_t *tokens, struct error *error) {
    const struct jnode *tool = choose_tool(p, body, facts->forces_tool);
    if (tool) {
        if (!keep_name(p, &p->tool, jnode_inner(jnode_get(tool, "name")), error))
            return false;
        p->answer.form = ANSWER_TOOL_CALL;
        *tokens = sim_answer_make_json(&p->answer, jnode_get(tool, codecs[p->api]->tool_schema));
    } else if (facts->json_output) {
        p->answer.form = ANSWER_JSON;
        *tokens = sim_answer_make_json(&p->answer, output_schema(p->api, body));
    }
    return *tokens != NONE || FAIL(error, "the schema is too large to simulate");
}

static int64_t reasoning_allowed(enum api api, const struct jnode *body) {
    const struct jnode *thinking = jnode_get(body, "thinking");
    if (api == API_COMPLETIONS || jnode_is(jnode_get(body, "reasoning_effort"), "none") ||
        jnode_is(jnode_get(jnode_get(body, "reasoning"), "effort"), "none") ||
        jnode_is(jnode_get(thinking, "type"), "disabled"))
        return 0;
    return tighter_limit(jnode_count(jnode_get(thinking, "budget_tokens")),
                         jnode_count(jnode_get(body, "thinking_token_budget")));
}

/* Takes the text of the open message off the length that the answer has if left alone. */
static bool plan_rest(struct sim_answer *a, const struct jnode *body, const struct jnode *open,
                      int64_t *tokens, struct error *error) {
    if (!jnode_has_type(jnode_get(body, "add_generation_prompt"), J_FALSE))
        return FAIL(error, "\"continue_final_message\" needs \"add_generation_prompt\": false");
    const struct jnode *content = jnode_get(open, "content");
    struct buf text = buf_with_limit(PROMPT_BYTES_MAX);
    jnode_add_text(&text, content);
    JNODE_EACH(part, content)
        jnode_add_text(&text, jnode_get(part, "text"));
    a->continued = (int64_t)(text.len + TOKEN_BYTES - 1) / TOKEN_BYTES;
    buf_free(&text);
    *tokens = MAX(*tokens - a->continued, 0);
    return true;
}

static bool plan_answer(struct sim_plan *p, const struct jnode *body,
                        const struct request_facts *facts, const struct sim_plan_options *options,
                        struct error *error) {
    struct sim_answer *a = &p->answer;
    int64_t body_tokens = options->output_tokens, cap = facts->max_output_tokens;
    if (cap == NONE && p->api == API_COMPLETIONS)
        cap = COMPLETIONS_DEFAULT_CAP;
    if (cap == 0)
        return FAIL(error, "the output cap must be at least 1");
    if (facts->choices < 1 || facts->choices > CHOICES_MAX)
        return FAIL(error, "a request may ask for 1 to %d choices", CHOICES_MAX);
    const struct jnode *open = open_message(p->api, body);
    if (open ? !plan_rest(a, body, open, &body_tokens, error)
             : !plan_body(p, body, facts, &body_tokens, error))
        return false;
    int64_t reasoning =
        open ? 0 : tighter_limit(options->reasoning_tokens, reasoning_allowed(p->api, body));
    int64_t natural = MAX(reasoning + body_tokens, jnode_count(jnode_get(body, "min_tokens")));
    a->capped = cap != NONE && (cap < natural || (cap == natural && a->form == ANSWER_TEXT) ||
                                is_true(jnode_get(body, "ignore_eos")));
    a->exhausted = !a->capped && natural == 0;
    a->tokens = a->capped ? cap : MAX(natural, 1);
    a->reasoning_tokens = MIN(reasoning, a->tokens);
    p->choices = facts->choices;
    return a->tokens <= OUTPUT_TOKENS_MAX / p->choices ||
           FAIL(error, "at most %d output tokens can be simulated", OUTPUT_TOKENS_MAX);
}

static bool plan_vectors(struct sim_plan *p, const struct jnode *body, uint64_t seed,
                         struct error *error) {
    const struct jnode *input = jnode_get(body, "input"), *first = jnode_first(input);
    const struct jnode *dimensions = jnode_get(body, "dimensions");
    bool is_list = first && !jnode_has_type(first, J_NUMBER);
    p->stream = false;
    p->answer.tokens = p->choices = 1;
    p->base64 = jnode_is(jnode_get(body, "encoding_format"), "base64");
    p->dimensions = jnode_is_set(dimensions) ? jnode_count(dimensions) : DEFAULT_DIMENSIONS;
    p->vector_count = is_list ? (int64_t)jnode_length(input) : 1;
    if (p->dimensions < 1 || p->dimensions > DIMENSIONS_MAX)
        return FAIL(error, "\"dimensions\" must be from 1 to %d", DIMENSIONS_MAX);
    if (p->vector_count > VECTORS_MAX || p->vector_count * p->dimensions > NUMBERS_MAX)
        return FAIL(error, "a request may ask for %d vectors, with %d numbers in all", VECTORS_MAX,
                    NUMBERS_MAX);
    p->vector_seeds = arena_array(&p->memory, (size_t)p->vector_count, sizeof *p->vector_seeds);
    if (!p->vector_seeds)
        return FAIL(error, "out of memory");
    uint64_t *next = p->vector_seeds;
    if (!is_list)
        *next = seed ^ hash_content(input);
    JNODE_EACH(item, is_list ? input : NULL)
        *next++ = seed ^ hash_content(item);
    return true;
}

bool sim_plan_make(struct sim_plan *p, const struct jnode *body,
                   const struct sim_plan_options *options, struct error *error) {
    struct request_facts facts;
    struct request_names names;
    p->memory = arena_with_limit(64 * KIB);
    if (!request_read(p->api, body, &facts, &names, error))
        return false;
    struct span model = jnode_inner(names.model);
    if (!keep_name(p, &p->model, model.at ? model : SPAN(SIM_MODEL_NAME), error))
        return false;
    double priority = jnode_number(jnode_get(body, "priority"));
    p->priority = fabs(priority) < 1e15 ? (int64_t)priority : 0;
    p->stream = facts.stream;
    p->wants_usage = facts.wants_usage;
    p->continuous_usage = facts.wants_usage && is_true(jnode_get(jnode_get(body, "stream_options"),
                                                                 "continuous_usage_stats"));
    p->input_tokens = MAX(facts.input_tokens, 1);
    p->longest_input_tokens = facts.longest_input_tokens;
    p->answer.seed ^= options->seed * 0x9e3779b97f4a7c15;
    if (p->api == API_EMBEDDINGS)
        return plan_vectors(p, body, options->seed, error);
    return plan_answer(p, body, &facts, options, error);
}

void sim_plan_free(struct sim_plan *p) {
    buf_free(&p->answer.json);
    arena_free(&p->memory);
}
