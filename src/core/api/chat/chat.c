/* OpenAI's Chat Completions: its requests, and its codec. */
#include "core/api/chat/chat.h"

#include "core/api/accept.h"
#include "core/api/prompt_size.h"
#include "lib/json/write.h"

enum { N_MAX = 1 << 20 };

void chat_inspect_shared(const struct members *m, struct request_facts *facts) {
    facts->wants_usage =
        jnode_has_type(jnode_get(m->at[M_STREAM_OPTIONS], "include_usage"), J_TRUE);
    facts->json_output = format_is_json(m->at[M_RESPONSE_FORMAT]);
    facts->choices = MIN(MAX(jnode_count(m->at[M_N]), 1), N_MAX);
    facts->max_output_tokens = tighter_limit(jnode_count(m->at[M_MAX_COMPLETION_TOKENS]),
                                             jnode_count(m->at[M_MAX_TOKENS]));
}

static bool inspect(const struct members *m, struct request_facts *facts, struct error *error) {
    chat_inspect_shared(m, facts);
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

void chat_ask_for_usage(struct editing *e) {
    const struct jnode *options = e->members->at[M_STREAM_OPTIONS];
    if (!e->shape->add_usage || e->facts->wants_usage || e->shape->without & EDIT_BIT(EDIT_USAGE))
        return;
    if (jnode_is_set(options))
        buf_add_text(jedit_set(e->edit, options, "include_usage"), "true");
    else
        buf_add_text(jedit_set(e->edit, e->members->body, "stream_options"),
                     "{\"include_usage\":true}");
    e->made |= EDIT_BIT(EDIT_USAGE);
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
    buf_add_text(out, is_empty(messages) ? "}" : "},"); /* a number has no node to be `first` */
}

static bool edit_request(struct editing *e, struct error *error) {
    (void)error;
    const struct members *m = e->members;
    const struct request_shape *shape = e->shape;
    chat_ask_for_usage(e);
    if (shape->max_output_tokens != NONE)
        e->made |= edit_chat_cap(m, shape, e->edit);
    edit_lower(e->edit, m->at[M_N_PREDICT], shape->max_output_tokens); /* llama.cpp prefers it */
    chat_edit_thinking(e);
    if (shape->instructions.len)
        add_instructions(m->at[M_MESSAGES], shape->instructions, e->edit);
    return true;
}

static void add_text(const struct jnode *choice, struct buf *out) {
    content_add_text(jnode_get(jnode_get(choice, "message"), "content"), out);
}

/* clang-format off */
#define CHAT_CHUNK(rest) "data: " HEAD("chatcmpl-", "chat.completion.chunk") rest "}\n\n"
static const struct canned canned = {
    HEAD("chatcmpl-", "chat.completion")
        CHOICE("'message':{'role':'assistant','content':'$t','refusal':null}", "'stop'")
        CHAT_USAGE "}",
    CHAT_CHUNK(CHOICE("'delta':{'role':'assistant','content':''}", "null"))
    CHAT_CHUNK(CHOICE("'delta':{'content':'$t'}", "null"))
    CHAT_CHUNK(CHOICE("'delta':{}", "'stop'")),
    CHAT_CHUNK("[]" CHAT_USAGE),
    "data: [DONE]\n\n"};
/* clang-format on */

const struct codec chat_codec = {
    .members = TAKES(M_MESSAGES) | TAKES(M_STREAM) | TAKES(M_STREAM_OPTIONS) | TAKES(M_MAX_TOKENS) |
               TAKES(M_MAX_COMPLETION_TOKENS) | TAKES(M_N_PREDICT) | TAKES(M_N) | TAKES(M_TOOLS) |
               TAKES(M_FUNCTIONS) | TAKES(M_TOOL_CHOICE) | TAKES(M_FUNCTION_CALL) |
               TAKES(M_RESPONSE_FORMAT) | TAKES(M_THINKING_TOKEN_BUDGET) | TAKES(M_REASONING) |
               TAKES(M_REASONING_EFFORT) | TAKES(M_WEB_SEARCH_OPTIONS) | TAKES(M_SERVICE_TIER) |
               TAKES(M_CACHE_CONTROL) | TAKES(M_AUDIO),
    .turns = "messages",
    .text_part = "text",
    .tool_schema = "parameters",
    .has_system_turns = true,
    .inspect = inspect,
    .edit = edit_request,
    .add_text = add_text,
    .visit_calls = chat_visit_calls,
    .canned = &canned,
    .to_stream = chat_to_stream,
    .decode = chat_decode,
    .writer = &chat_writer,
    .clean_turn = chat_clean_turn,
    .title = "the Chat Completions API",
    .encode = chat_encode,
    .read_event = chat_read,
    .read_body = chat_read,
    .call_id_max = 40,
    CHAT_REPLIES,
};
