/* Chat Completions, and the legacy Completions that it grew from. */
#include <inttypes.h>

#include "dialect/dialect.h"
#include "dialect/prompt_size.h"
#include "json/write.h"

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
    facts->hosted_tools = jnode_is_set(m->at[M_WEB_SEARCH_OPTIONS]);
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

static void edit_chat_cap(const struct members *m, enum kind kind, int64_t cap,
                          struct jedit *edit) {
    bool wants_new = kind == KIND_OPENAI || kind == KIND_AZURE;
    enum member own = wants_new ? M_MAX_COMPLETION_TOKENS : M_MAX_TOKENS;
    enum member other = wants_new ? M_MAX_TOKENS : M_MAX_COMPLETION_TOKENS;
    /* OpenAI's reasoning models refuse the old name, Ollama ignores the new, TGI refuses both. */
    bool must_go = wants_new || kind == KIND_OLLAMA || (kind == KIND_TGI && m->at[own]);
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
        edit_lower(edit, m->at[other], cap);
        if (jnode_is_set(m->at[own]))
            edit_lower(edit, m->at[own], cap);
    } else {
        edit_cap(edit, m, own, cap);
    }
}

static void edit_thinking(const struct members *m, const struct request_shape *shape,
                          struct jedit *edit) {
    const struct thinking *ceiling = &shape->thinking;
    enum kind kind = shape->kind;
    edit_lower_effort(edit, m->at[M_REASONING_EFFORT], ceiling->effort);
    edit_lower_effort(edit, jnode_get(m->at[M_REASONING], "effort"), ceiling->effort);
    /* Adding any other effort could turn thinking on, and OpenAI refuses one on most models. */
    if (ceiling->effort == EFFORT_NONE && !jnode_is_set(m->at[M_REASONING_EFFORT]) &&
        (kind == KIND_VLLM || kind == KIND_LLAMACPP || kind == KIND_OLLAMA))
        buf_add_text(jedit_set(edit, m->body, "reasoning_effort"), "\"none\"");
    if (kind == KIND_VLLM || m->at[M_THINKING_TOKEN_BUDGET])
        edit_cap(edit, m, M_THINKING_TOKEN_BUDGET, ceiling->max_tokens);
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

static bool edit_chat_request(const struct members *m, const struct request_shape *shape,
                              struct jedit *edit, struct error *error) {
    (void)error;
    if (shape->max_output_tokens != NONE)
        edit_chat_cap(m, shape->kind, shape->max_output_tokens, edit);
    edit_lower(edit, m->at[M_N_PREDICT], shape->max_output_tokens); /* llama.cpp prefers it */
    edit_thinking(m, shape, edit);
    if (shape->instructions.len)
        add_instructions(m->at[M_MESSAGES], shape->instructions, edit);
    return true;
}

static bool edit_legacy_request(const struct members *m, const struct request_shape *shape,
                                struct jedit *edit, struct error *error) {
    (void)error;
    int64_t cap = shape->max_output_tokens;
    /* Leaving the cap out asks for 16 tokens, and an edit must not raise that. */
    if (cap != NONE && !m->at[M_MAX_TOKENS] && shape->kind != KIND_LLAMACPP &&
        shape->kind != KIND_OLLAMA)
        cap = MIN(cap, LEGACY_DEFAULT_CAP);
    edit_cap(edit, m, M_MAX_TOKENS, cap);
    edit_lower(edit, m->at[M_N_PREDICT], shape->max_output_tokens);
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

/* A stream's `delta`, or a whole reply's `message`. */
static void read_message(struct reply *reply, struct reply_step *step,
                         const struct jnode *message) {
    bool has_reasoning = false;
    JNODE_EACH_KEY(key, message) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "content") || jnode_is(key, "refusal")) {
            reply_add_content(reply, step, CONTENT_TEXT, value);
            JNODE_EACH(part, value)
                reply_add_content(reply, step, CONTENT_TEXT, jnode_get(part, "text"));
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
        } else if (jnode_is(key, "audio")) {
            reply_add_content(reply, step, CONTENT_TEXT, jnode_get(value, "transcript"));
            references_add(&reply->issued, jnode_get(value, "id"));
            if (jnode_inner(jnode_get(value, "data")).len)
                step->content = MAX(step->content, CONTENT_TEXT);
        }
    }
}

static void read_choice(struct reply *reply, struct reply_step *step, const struct jnode *choice) {
    const struct jnode *finish = NULL;
    int64_t index = 0;
    JNODE_EACH_KEY(key, choice) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "index"))
            index = jnode_count(value);
        else if (jnode_is(key, "delta") || jnode_is(key, "message"))
            read_message(reply, step, value);
        else if (jnode_is(key, "text"))
            reply_add_content(reply, step, CONTENT_TEXT, value);
        else if (jnode_is(key, "finish_reason") && jnode_inner(value).len)
            finish = value;
    }
    uint8_t *state = choice_state(reply, index);
    if (!state || jnode_is(finish, "abort") || jnode_is(finish, "error")) {
        reply_break(step, state ? "it gave up on the answer (finish reason abort or error)"
                                : "it sent too many choices");
        return;
    }
    reply->choices_seen += *state == CHOICE_UNSEEN;
    reply->choices_finished += finish && *state != CHOICE_FINISHED;
    *state = MAX(*state, finish ? CHOICE_FINISHED : CHOICE_OPEN);

    reply->all_finished =
        reply->choices_finished >= MAX(reply->choices_expected, reply->choices_seen);
}

static void read_chunk(struct reply *reply, struct reply_step *step) {
    const struct jnode *choices = jnode_get(step->json, "choices");
    const struct jnode *usage = jnode_get(step->json, "usage");
    reply_keep_names(reply, step->json);
    reply_read_openai_usage(reply, usage);

    JNODE_EACH(choice, choices)
        read_choice(reply, step, choice);
}

static void read_whole(struct reply *reply, struct reply_step *step) {
    read_chunk(reply, step);
    if (!reply->choices_seen && step->verdict != REPLY_BROKEN)
        reply_break(step, "its reply has no choices");
}

static void open_chunk(const struct reply *reply, struct buf *out) {
    struct span created = reply->created.at ? reply->created : SPAN("0");
    buf_printf(out,
               "data: {\"id\":\"%.*s\",\"object\":\"%s\",\"created\":%.*s,\"model\":\"%.*s\","
               "\"choices\":[",
               SPAN_ARG(reply->id),
               reply->route == ROUTE_CHAT ? "chat.completion.chunk" : "text_completion",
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
                   index, reply->route == ROUTE_CHAT ? "\"delta\":{}" : "\"text\":\"\"");
    }

    open_chunk(reply, out);
    buf_printf(out,
               "],\"usage\":{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
               ",\"total_tokens\":%" PRId64 "}}\n\n",
               usage->input, usage->output, usage->input + usage->output);
    buf_add(out, reply_missing_end(reply));
}

const struct dialect chat_dialect = {read_chat_request, edit_chat_request, read_chunk, read_whole,
                                     write_truncation};
const struct dialect completions_dialect = {read_legacy_request, edit_legacy_request, read_chunk,
                                            read_whole, write_truncation};
