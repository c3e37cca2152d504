/* Writes a neutral request as a Messages request, and refuses what that API cannot take. */
#include <ctype.h>

#include "core/api/llm.h"
#include "core/api/messages/messages.h"
#include "lib/json/write.h"

enum { DEFAULT_CAP = 4096, CALLS_MAX = 128, SEEN_IDS = 1024, PROBES_MAX = 8 };
#define OWN_ID_PREFIX "pacer_call_"

struct call {
    struct span id;
    size_t number; /* in the whole conversation */
    bool is_renamed, is_answered;
};

struct turns {
    struct buf *out;
    struct error *error;
    enum llm_role open;           /* user or assistant, once a turn has begun */
    struct call calls[CALLS_MAX]; /* of the newest assistant turn */
    size_t call_count, unanswered, calls_ever;
    uint64_t seen_ids[SEEN_IDS]; /* hashes */
};

/* Messages refuses that as a text block or a stop sequence. */
static bool is_blank(const struct jnode *string) {
    for (struct span rest = jnode_inner(string); rest.len;) {
        uint32_t c = jnode_take_character(&rest);
        if (c != ' ' && (c < '\t' || c > '\r'))
            return false;
    }
    return true;
}

/* Turns of one side that follow each other become one. */
static void open_block(struct turns *t, enum llm_role role, const char *type) {
    role = role == LLM_TOOL ? LLM_USER : role;
    if (t->open != role)
        buf_printf(t->out, "%s{\"role\":\"%s\",\"content\":[", t->open == LLM_SYSTEM ? "" : "]},",
                   role == LLM_USER ? "user" : "assistant");
    t->open = role;
    add_comma(t->out);
    buf_printf(t->out, "{\"type\":\"%s\"", type);
}

static bool add_image(struct turns *t, const struct llm_part *image) {
    static const char *const types[] = {"image/jpeg", "image/png", "image/gif", "image/webp"};
    int type = span_is(image->media_type, "image/jpg")
                   ? 0
                   : span_index(image->media_type, types, COUNT(types));
    if (image->type == LLM_IMAGE_LINK) {
        add_fixed(t->out, "'source':{'type':'url'");
        add_member(t->out, "url", image->text);
    } else if (type != NONE) {
        buf_printf(t->out,
                   ",\"source\":{\"type\":\"base64\",\"media_type\":\"%s\",\"data\":", types[type]);
        jwrite_string(t->out, image->data);
    } else {
        return FAIL(t->error, "the Messages API takes inline images only as JPEG, PNG, GIF or "
                              "WebP in base64");
    }
    buf_add_char(t->out, '}');
    return true;
}

/* Ids must be plain words, and unique in the conversation. Those of engines often are not. */
static bool claim_id(struct turns *t, struct span id) {
    if (id.len == 0 || span_starts(id, OWN_ID_PREFIX))
        return false;
    for (size_t i = 0; i < id.len; i++)
        if (!isalnum((unsigned char)id.at[i]) && id.at[i] != '_' && id.at[i] != '-')
            return false;
    uint64_t hash = span_hash(id) | UINT64_C(1) << 63;
    for (size_t probe = 0; probe < PROBES_MAX; probe++) {
        uint64_t *slot = &t->seen_ids[(hash + probe) % SEEN_IDS];
        if (*slot == hash)
            return false;
        if (*slot == 0) {
            *slot = hash;
            return true;
        }
    }
    return false;
}

static void add_id(struct turns *t, const char *name, const struct call *call) {
    add_key(t->out, name);
    if (call->is_renamed)
        buf_printf(t->out, "\"" OWN_ID_PREFIX "%zu\"", call->number);
    else
        jwrite_string(t->out, call->id);
}

static bool add_call(struct turns *t, const struct llm_part *part) {
    if (t->call_count == CALLS_MAX)
        return FAIL(t->error, "a message has more than %d tool calls", CALLS_MAX);
    struct call *call = &t->calls[t->call_count++];
    *call = (struct call){part->id, t->calls_ever++, .is_renamed = !claim_id(t, part->id)};
    t->unanswered++;
    add_id(t, "id", call);
    add_member(t->out, "name", part->text);
    add_key(t->out, "input");
    buf_add(t->out, part->data);
    return true;
}

static bool add_parts(struct turns *t, const struct llm_turn *turn) {
    static const char *const types[] = {[LLM_TEXT] = "text",
                                        [LLM_IMAGE_LINK] = "image",
                                        [LLM_IMAGE] = "image",
                                        [LLM_CALL] = "tool_use"};
    for (const struct llm_part *part = turn->parts; part; part = part->next) {
        if (part->type == LLM_TEXT && is_blank(part->text))
            continue;
        open_block(t, turn->role, types[part->type]);
        if (part->type == LLM_TEXT)
            add_member(t->out, "text", part->text);
        else if (!(part->type == LLM_CALL ? add_call : add_image)(t, part))
            return false;
        add_member(t->out, "cache_control", part->cache_control);
        buf_add_char(t->out, '}');
    }
    return true;
}

static bool add_result(struct turns *t, const struct llm_turn *turn) {
    struct call *call = t->calls, *end = t->calls + t->call_count;
    while (call < end && (call->is_answered || !span_equal(call->id, turn->call_id)))
        call++;
    if (call == end)
        return FAIL(t->error, "a tool's result does not follow its call");
    call->is_answered = true;
    t->unanswered--;
    open_block(t, LLM_USER, "tool_result");
    add_id(t, "tool_use_id", call);
    buf_add_text(t->out, ",\"content\":[");
    bool done = add_parts(t, turn);
    buf_add_text(t->out, "]}");
    return done;
}

static bool add_turn(struct turns *t, const struct llm_turn *turn) {
    if (turn->role == LLM_TOOL)
        return add_result(t, turn);
    if (t->unanswered)
        return FAIL(t->error, "a tool call has no result");
    t->call_count = 0;
    return add_parts(t, turn) && (turn->role != LLM_USER || t->open == LLM_USER ||
                                  FAIL(t->error, "a user's message is empty"));
}

static bool add_messages(struct turns *t, const struct llm_turn *turn) {
    add_fixed(t->out, "'messages':[");
    for (; turn; turn = turn->next)
        if (turn->role != LLM_SYSTEM && !add_turn(t, turn))
            return false;
    if (t->unanswered)
        return FAIL(t->error, "a tool call has no result");
    buf_add_text(t->out, "]}]");
    /* Other APIs answer an assistant's last message anew, where Messages goes on with it. */
    return t->open == LLM_USER ||
           FAIL(t->error, "the conversation does not end with a user's or a tool's message");
}

static bool add_system(struct turns *t, const struct llm_request *r) {
    size_t start = t->out->len;
    add_fixed(t->out, "'system':[");
    for (const struct llm_turn *turn = r->turns; turn; turn = turn->next)
        if (turn->role == LLM_SYSTEM && !add_parts(t, turn))
            return false;
    if (span_trim(r->instructions).len) {
        add_fixed(t->out, "{'type':'text','text':");
        jwrite_string(t->out, r->instructions);
        buf_add_char(t->out, '}');
    }
    if (span_ends(buf_span(t->out), "["))
        t->out->len = start;
    else
        buf_add_char(t->out, ']');
    return true;
}

static bool add_sampling(const char *name, const struct jnode *value, struct buf *out,
                         struct error *error) {
    add_member(out, name, value);
    return !value || (jnode_number(value) >= 0 && jnode_number(value) <= 1) ||
           FAIL(error, "the Messages API takes \"%.*s\" only from 0 to 1",
                SPAN_ARG(llm_name_of(value)));
}

static bool add_stop(const struct jnode *stop, struct buf *out, struct error *error) {
    if (!stop)
        return true;
    bool is_list = jnode_first(stop) != NULL, has_blank = !is_list && is_blank(stop);
    JNODE_EACH(sequence, stop)
        has_blank |= is_blank(sequence);
    buf_printf(out, ",\"stop_sequences\":[%.*s]",
               SPAN_ARG(is_list ? inside_of(stop) : jnode_raw(stop)));
    return !has_blank ||
           FAIL(error, "the Messages API takes in \"%.*s\" only text that is not white space",
                SPAN_ARG(llm_name_of(stop)));
}

/* Ends an object that is open with the members of another. */
static void close_with_members_of(struct buf *out, const struct jnode *object) {
    if (inside_of(object).len)
        add_comma(out);
    buf_add(out, inside_of(object));
    buf_add_char(out, '}');
}

static bool add_format(const struct llm_request *r, struct buf *out, struct error *error) {
    if (!r->format)
        return true;
    add_fixed(out, "'output_config':{'format':{'type':'json_schema','schema':{");
    add_member(out, "description", r->schema_description);
    close_with_members_of(out, r->schema);
    buf_add_text(out, "}}");
    return !r->schema_description || !jnode_get(r->schema, "description") ||
           FAIL(error, "the Messages API has no place for a second description in \"%.*s\"",
                SPAN_ARG(llm_name_of(r->format)));
}

static void add_tools(const struct llm_request *r, struct buf *out) {
    static const char *const choices[] = {[LLM_TOOLS_AUTO] = "auto",
                                          [LLM_TOOLS_NONE] = "none",
                                          [LLM_TOOLS_ANY] = "any",
                                          [LLM_TOOLS_NAMED] = "tool"};
    for (const struct llm_tool *tool = r->tools; tool; tool = tool->next) {
        add_fixed(out, tool == r->tools ? "'tools':[{" : "{");
        add_member(out, "name", tool->name);
        add_member(out, "description", tool->description);
        add_member(out, "cache_control", tool->cache_control);
        add_fixed(out, tool->is_strict ? "'strict':true,'input_schema':{" : "'input_schema':{");
        add_fixed(out, jnode_get(tool->schema, "type") ? "" : "'type':'object'");
        close_with_members_of(out, tool->schema);
        buf_add_text(out, tool->next ? "}" : "}]");
    }
    if (!r->tools || (r->tool_choice == LLM_TOOLS_AUTO && !r->one_call_at_most))
        return;
    buf_printf(out, ",\"tool_choice\":{\"type\":\"%s\"", choices[r->tool_choice]);
    add_member(out, "name", r->tool_name);
    bool is_limited = r->one_call_at_most && r->tool_choice != LLM_TOOLS_NONE;
    buf_add_text(out, is_limited ? ",\"disable_parallel_tool_use\":true}" : "}");
}

bool messages_encode(const struct llm_request *request, struct buf *out, struct error *error) {
    buf_add_char(out, '{');
    if (request->upstream_model.at) {
        add_key(out, "model");
        jwrite_string(out, request->upstream_model);
    } else {
        add_member(out, "model", request->model);
    }
    add_key(out, "max_tokens");
    buf_add_int(out, request->max_output_tokens == NONE ? DEFAULT_CAP : request->max_output_tokens);
    add_fixed(out, request->stream ? "'stream':true" : "");
    struct span user = jnode_inner(request->user);
    if (user.len && user.len <= IDENTIFIER_MAX)
        buf_printf(out, ",\"metadata\":{\"user_id\":\"%.*s\"}", SPAN_ARG(user));
    if (!add_sampling("temperature", request->temperature, out, error) ||
        !add_sampling("top_p", request->top_p, out, error) ||
        !add_stop(request->stop, out, error) || !add_format(request, out, error))
        return false;
    add_tools(request, out);
    struct turns t = {.out = out, .error = error, .open = LLM_SYSTEM};
    bool done = add_system(&t, request) && add_messages(&t, request->turns);
    buf_add_char(out, '}');
    return done;
}
