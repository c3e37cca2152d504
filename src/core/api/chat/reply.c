/* Reads the replies of chat and completions, and ends a stream early. */
#include <inttypes.h>

#include "core/api/chat/chat.h"
#include "core/api/tool_answer.h"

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

void chat_observe_event(struct reply *reply, struct reply_step *step) {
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

void chat_observe_whole(struct reply *reply, struct reply_step *step) {
    chat_observe_event(reply, step);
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

void chat_write_truncation(const struct reply *reply, const struct usage *usage, struct jdoc *doc,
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

bool chat_is_optional_usage(const struct jnode *event) {
    return !jnode_first(jnode_get(event, "choices")) && jnode_is_set(jnode_get(event, "usage"));
}

enum finish chat_finish_of(const struct jnode *choice) {
    return finish_of(jnode_get(choice, "finish_reason"));
}

static struct asked_tool tool_of(const struct jnode *call, enum tool_form form) {
    return (struct asked_tool){jnode_get(call, "name"),
                               jnode_get(call, form == TOOL_FREE_TEXT ? "input" : "arguments"),
                               .form = form};
}

void chat_visit_calls(const struct jnode *choice, tool_visitor *visit, void *context) {
    const struct jnode *message = jnode_get(choice, "message");
    JNODE_EACH(call, jnode_get(message, "tool_calls")) {
        const struct jnode *custom = jnode_get(call, "custom");
        visit(context, jnode_is_set(custom) ? tool_of(custom, TOOL_FREE_TEXT)
                                            : tool_of(jnode_get(call, "function"), TOOL_JSON_TEXT));
    }
    if (jnode_is_set(jnode_get(message, "function_call")))
        visit(context, tool_of(jnode_get(message, "function_call"), TOOL_JSON_TEXT));
}

/* Some providers give every call the same index, or none. */
static void read_call_piece(struct tool_answer *a, const struct jnode *piece, bool is_stream) {
    struct tool_exchange call = tool_use_call(piece);
    int64_t index = jnode_count(jnode_get(piece, "index"));
    if (!a->has_call) {
        tool_answer_take(a, &call, index);
    } else if (is_stream && index == a->index) {
        a->is_past_call |= jnode_inner(call.id).len && !jnode_equals(call.id, buf_span(&a->id));
        if (!a->is_past_call)
            tool_add_arguments(&a->arguments, call.arguments);
    }
}

void chat_read_tool_answer(struct tool_answer *a, const struct jnode *json, bool is_stream) {
    JNODE_EACH(choice, jnode_get(json, "choices")) {
        if (jnode_count(jnode_get(choice, "index")) > 0)
            continue;
        const struct jnode *message = jnode_get(choice, is_stream ? "delta" : "message");
        JNODE_EACH(piece, jnode_get(message, "tool_calls"))
            read_call_piece(a, piece, is_stream);
        if (jnode_is_set(jnode_get(message, "function_call")))
            read_call_piece(a, jnode_get(message, "function_call"), is_stream);
        a->is_complete |= jnode_inner(jnode_get(choice, "finish_reason")).len > 0;
    }
}
