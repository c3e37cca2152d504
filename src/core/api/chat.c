/* Chat Completions, and the legacy Completions that it grew from. */
#include <inttypes.h>

#include "core/api/codec.h"
#include "core/api/prompt_size.h"
#include "lib/json/write.h"

enum { LEGACY_DEFAULT_CAP = 16, N_MAX = 1 << 20 };

static void read_shared(const struct members *m, struct request_facts *facts) {
    facts->wants_usage =
        jnode_has_type(jnode_get(m->at[M_STREAM_OPTIONS], "include_usage"), J_TRUE);
    facts->json_output = format_is_json(m->at[M_RESPONSE_FORMAT]);
    facts->choices = MIN(MAX(jnode_count(m->at[M_N]), 1), N_MAX);
    facts->max_output_tokens = tighter_limit(jnode_count(m->at[M_MAX_COMPLETION_TOKENS]),
                                             jnode_count(m->at[M_MAX_TOKENS]));
}

static bool read_chat_request(const struct members *m, struct request_facts *facts,
                              struct error *error) {
    read_shared(m, facts);
    facts->hosted_tools = facts->extras.may_search = jnode_is_set(m->at[M_WEB_SEARCH_OPTIONS]);
    facts->extras.wants_audio = jnode_is_set(m->at[M_AUDIO]);
    facts->forces_tool = jnode_is(m->at[M_TOOL_CHOICE], "required") ||
                         jnode_has_type(m->at[M_TOOL_CHOICE], J_OBJECT) ||
                         jnode_has_type(m->at[M_FUNCTION_CALL], J_OBJECT);
    set_input_size(facts, size_of_conversation(m->counter, m->at[M_MESSAGES], facts) +
                              size_of_json(m->counter, m->at[M_TOOLS]) +
                              size_of_json(m->counter, m->at[M_FUNCTIONS]) +
                              size_of_json(m->counter, m->at[M_RESPONSE_FORMAT]));
    return require_member(m, M_MESSAGES, error);
}

static bool read_legacy_request(const struct members *m, struct request_facts *facts,
                                struct error *error) {
    (void)error;
    read_shared(m, facts);
    facts->choices *= size_prompts(m->counter, m->at[M_PROMPT], facts);
    return true;
}

/* Returns the EDIT_BITs. */
static unsigned edit_chat_cap(const struct members *m, const struct request_shape *shape,
                              struct jedit *edit) {
    enum kind kind = shape->kind;
    int64_t cap = shape->max_output_tokens;
    bool swaps = shape->without & EDIT_BIT(EDIT_CAP_NAME);
    bool wants_new = (kind == KIND_OPENAI || kind == KIND_AZURE) != swaps;
    enum member own = wants_new ? M_MAX_COMPLETION_TOKENS : M_MAX_TOKENS;
    enum member other = wants_new ? M_MAX_TOKENS : M_MAX_COMPLETION_TOKENS;
    /* OpenAI's reasoning models refuse the old name, Ollama ignores the new, TGI refuses both. */
    bool must_go = wants_new || swaps || kind == KIND_OLLAMA || (kind == KIND_TGI && m->at[own]);
    bool names_it = !m->at[own] && !swaps, changes = true;
    if (m->at[other] && must_go) {
        cap = tighter_limit(cap, jnode_count(m->at[other]));
        if (m->at[own]) {
            jedit_remove(edit, m->body, &member_names[other], 1);
            edit_lower(edit, m->at[own], cap);
        } else {
            const struct jnode *key = m->at[other] - 1;
            jwrite_string(jedit_replace(edit, key), span_of(member_names[own]));
            edit_lower(edit, m->at[other], cap);
        }
    } else if (jnode_is_set(m->at[other])) {
        names_it = false;
        changes = edit_lower(edit, m->at[other], cap);
        changes |= jnode_is_set(m->at[own]) && edit_lower(edit, m->at[own], cap);
    } else {
        changes = edit_cap(edit, m, own, cap);
    }
    return (changes ? EDIT_BIT(EDIT_CAP) : 0) | (names_it ? EDIT_BIT(EDIT_CAP_NAME) : 0);
}

/* Many chat templates take only one system message, so an existing one is extended. */
static void add_instructions(const struct jnode *messages, struct span text, struct jedit *edit) {
    const struct jnode *first = jnode_first(messages), *role = jnode_get(first, "role");
    if (jnode_is(role, "system") || jnode_is(role, "developer")) {
        edit_append_text(edit, first, "content", text);
        return;
    }
    struct buf *out = jedit_splice(edit, (struct span){messages->at + 1, 0});
    buf_add_text(out, "{\"role\":\"system\",\"content\":");
    jwrite_string(out, text);
    buf_add_text(out, first ? "}," : "}");
}

static bool edit_chat_request(struct editing *e, struct error *error) {
    (void)error;
    const struct members *m = e->members;
    const struct request_shape *shape = e->shape;
    if (shape->max_output_tokens != NONE)
        e->made |= edit_chat_cap(m, shape, e->edit);
    edit_lower(e->edit, m->at[M_N_PREDICT], shape->max_output_tokens); /* llama.cpp prefers it */
    thinking_edit_chat(e);
    if (shape->instructions.len)
        add_instructions(m->at[M_MESSAGES], shape->instructions, e->edit);
    return true;
}

static bool edit_legacy_request(struct editing *e, struct error *error) {
    (void)error;
    const struct members *m = e->members;
    const struct request_shape *shape = e->shape;
    int64_t cap = shape->max_output_tokens;
    /* Leaving the cap out asks for 16 tokens, and an edit must not raise that. */
    if (cap != NONE && !m->at[M_MAX_TOKENS] && shape->kind != KIND_LLAMACPP &&
        shape->kind != KIND_OLLAMA)
        cap = MIN(cap, LEGACY_DEFAULT_CAP);
    e->made |= edit_cap(e->edit, m, M_MAX_TOKENS, cap) ? EDIT_BIT(EDIT_CAP) : 0;
    edit_lower(e->edit, m->at[M_N_PREDICT], shape->max_output_tokens);
    return true;
}

enum choice_state { CHOICE_UNSEEN, CHOICE_OPEN, CHOICE_FINISHED };

static uint8_t *choice_state(struct reply *reply, int64_t index) {
    struct buf *others = &reply->other_choices;
    if (index <= 0)
        return &reply->first_choice;
    while (others->len < (size_t)index && !others->failed)
        buf_add_char(others, CHOICE_UNSEEN);
    return others->failed ? NULL : (uint8_t *)others->data + index - 1;
}

static void read_function(struct reply *reply, struct reply_step *step, const struct jnode *call) {
    reply_add_content(reply, step, CONTENT_TOOL, jnode_get(call, "name"));
    reply_add_content(reply, step, CONTENT_TOOL, jnode_get(call, "arguments"));
    reply_add_content(reply, step, CONTENT_TOOL, jnode_get(call, "input"));
}

/* Mistral sends its thinking as a part that holds more parts. */
static void read_part(struct reply *reply, struct reply_step *step, const struct jnode *part) {
    const struct jnode *thinking = jnode_get(part, "thinking");
    reply_add_content(reply, step, CONTENT_TEXT, jnode_get(part, "text"));
    reply_add_content(reply, step, CONTENT_REASONING, thinking);
    JNODE_EACH(inner, thinking)
        reply_add_content(reply, step, CONTENT_REASONING, jnode_get(inner, "text"));
}

/* A stream's `delta`, or a whole reply's `message`. */
static void read_message(struct reply *reply, struct reply_step *step,
                         const struct jnode *message) {
    bool has_reasoning = false;
    JNODE_EACH_KEY(key, message) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "content") || jnode_is(key, "refusal")) {
            reply_add_content(reply, step, CONTENT_TEXT, value);
            JNODE_EACH(part, value)
                read_part(reply, step, part);
        } else if (jnode_is(key, "reasoning") || jnode_is(key, "reasoning_content")) {
            if (!has_reasoning) /* some engines send the same text under both names */
                reply_add_content(reply, step, CONTENT_REASONING, value);
            has_reasoning |= jnode_inner(value).len > 0;
        } else if (jnode_is(key, "tool_calls")) {
            JNODE_EACH(call, value) {
                read_function(reply, step, jnode_get(call, "function"));
                read_function(reply, step, jnode_get(call, "custom"));
                const struct jnode *gemini = jnode_get(jnode_get(call, "extra_content"), "google");
                references_add_signature(&reply->issued, jnode_get(gemini, "thought_signature"));
            }
        } else if (jnode_is(key, "function_call")) {
            read_function(reply, step, value);
        } else if (jnode_is(key, "reasoning_details")) { /* OpenRouter's, mostly a repeat */
            JNODE_EACH(detail, value) {
                if (jnode_inner(jnode_get(detail, "text")).len ||
                    jnode_inner(jnode_get(detail, "summary")).len)
                    step->content = MAX(step->content, CONTENT_REASONING);
            }
        } else if (jnode_is(key, "images") && jnode_first(value)) {
            step->content = MAX(step->content, CONTENT_TEXT);
        } else if (jnode_is(key, "executed_tools")) { /* Groq's, which have fees */
            reply->billing.lacks_a_part |= jnode_first(value) != NULL;
        } else if (jnode_is(key, "audio")) {
            reply_add_content(reply, step, CONTENT_TEXT, jnode_get(value, "transcript"));
            references_add(&reply->issued, jnode_get(value, "id"));
            if (jnode_inner(jnode_get(value, "data")).len)
                step->content = MAX(step->content, CONTENT_TEXT);
        }
    }
}

static void read_choice(struct reply *reply, struct reply_step *step, const struct jnode *choice) {
    enum finish finish = FINISH_NONE;
    int64_t index = 0;
    JNODE_EACH_KEY(key, choice) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "index"))
            index = jnode_count(value);
        else if (jnode_is(key, "delta") || jnode_is(key, "message"))
            read_message(reply, step, value);
        else if (jnode_is(key, "text"))
            reply_add_content(reply, step, CONTENT_TEXT, value);
        else if (jnode_is(key, "finish_reason"))
            finish = finish_of(value);
        else if (jnode_is(key, "usage")) /* Moonshot */
            usage_read(value, USAGE_OPENAI, &reply->usage, &reply->billing);
        else if (jnode_is(key, "error") && value->type == J_OBJECT) /* OpenRouter */
            step->verdict = REPLY_ERROR;
    }
    uint8_t *state = choice_state(reply, index);
    reply->finish = MAX(reply->finish, finish);
    if (step->verdict == REPLY_ERROR)
        return;
    if (!state || finish == FINISH_FAILED) {
        reply_break(step, state ? REPLY_GAVE_UP : "it sent too many choices");
        return;
    }
    reply->choices_seen += *state == CHOICE_UNSEEN;
    reply->choices_finished += finish && *state != CHOICE_FINISHED;
    *state = MAX(*state, finish ? CHOICE_FINISHED : CHOICE_OPEN);

    reply->all_finished =
        reply->choices_finished >= MAX(reply->choices_expected, reply->choices_seen);
}

static void read_chunk(struct reply *reply, struct reply_step *step) {
    const struct jnode *choices = NULL, *usage = NULL, *tier = NULL, *groq = NULL;
    JNODE_EACH_KEY(key, step->json) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "choices"))
            choices = value;
        else if (jnode_is(key, "usage") && value->type == J_OBJECT)
            usage = value;
        else if (jnode_is(key, "service_tier"))
            tier = value;
        else if (jnode_is(key, "x_groq"))
            groq = value;
    }
    reply_keep_names(reply, step->json);
    usage = usage ? usage : jnode_get(groq, "usage");
    if (usage || !reply->billing.service.tier)
        service_read(&reply->billing.service, tier, NULL, NULL);
    if (usage) {
        const struct jnode *passes = jnode_get(step->json, "usage_breakdown"); /* Groq's */
        usage_read(usage, USAGE_OPENAI, &reply->usage, &reply->billing);
        usage_read_passes(jnode_get(passes ? passes : jnode_get(groq, "usage_breakdown"), "models"),
                          USAGE_OPENAI, reply->arena, &reply->usage, &reply->billing);
    }
    JNODE_EACH(choice, choices)
        read_choice(reply, step, choice);
    if (usage || step->content)
        reply->usage_came_last = !step->content;
    if (jnode_is_set(jnode_get(groq, "error")))
        step->verdict = REPLY_ERROR;
}

static void read_whole(struct reply *reply, struct reply_step *step) {
    read_chunk(reply, step);
    if (!reply->choices_seen && step->verdict == REPLY_GOES_ON)
        reply_break(step, "its reply has no choices");
}

static void open_chunk(const struct reply *reply, struct buf *out) {
    struct span created = reply->created.at ? reply->created : SPAN("0");
    buf_printf(out,
               "data: {\"id\":\"%.*s\",\"object\":\"%s\",\"created\":%.*s,\"model\":\"%.*s\","
               "\"choices\":[",
               SPAN_ARG(reply->id),
               reply->api == API_CHAT ? "chat.completion.chunk" : "text_completion",
               SPAN_ARG(created), SPAN_ARG(reply->model));
}

static void write_truncation(const struct reply *reply, const struct usage *usage, struct jdoc *doc,
                             struct buf *out) {
    (void)doc;
    for (size_t index = 0; index <= reply->other_choices.len; index++) {
        if ((index ? reply->other_choices.data[index - 1] : reply->first_choice) != CHOICE_OPEN)
            continue;
        open_chunk(reply, out);
        buf_printf(out, "{\"index\":%zu,%s,\"logprobs\":null,\"finish_reason\":\"length\"}]}\n\n",
                   index, reply->api == API_CHAT ? "\"delta\":{}" : "\"text\":\"\"");
    }

    open_chunk(reply, out);
    buf_printf(out,
               "],\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
               ",\"total_tokens\":%" PRId64 "}}\n\n",
               usage->input, usage->output, usage->input + usage->output);
    buf_add(out, reply_missing_end(reply));
}

const struct codec chat_codec = {read_chat_request, edit_chat_request, read_chunk, read_whole,
                                 write_truncation};
const struct codec completions_codec = {read_legacy_request, edit_legacy_request, read_chunk,
                                        read_whole, write_truncation};
