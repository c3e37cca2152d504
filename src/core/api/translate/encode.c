#include "core/api/translate/encode.h"

#include "core/api/translate/decode.h"
#include "core/api/translate/translate.h"
#include "lib/base/digest.h"
#include "lib/json/write.h"

enum { USER_ID_MAX = 64 };

const struct jnode *llm_take(struct llm_request *r, enum llm_option option) {
    r->taken |= r->options[option] ? 1U << option : 0;
    return r->options[option];
}

void llm_add_option(struct llm_request *r, enum llm_option option, const char *name,
                    struct buf *out) {
    add_member(out, name, llm_take(r, option));
}

void llm_add_number(struct llm_request *r, enum llm_option option, const char *name, double least,
                    double most, struct buf *out) {
    double number = jnode_number(r->options[option]);
    if (number >= least && number <= most)
        llm_add_option(r, option, name, out);
}

void llm_add_stop(struct llm_request *r, const char *name, size_t most, struct buf *out) {
    const struct jnode *stop = r->options[LLM_STOP];
    if (!stop || jnode_length(stop) > most)
        return;
    llm_take(r, LLM_STOP);
    add_key(out, name);
    buf_printf(out, "[%.*s]", SPAN_ARG(stop->type == J_ARRAY ? inside_of(stop) : jnode_raw(stop)));
}

void llm_add_user(struct llm_request *r, const char *name, struct buf *out) {
    struct span user = jnode_inner(r->options[LLM_USER_ID]);
    struct digest digest;
    char hex[DIGEST_HEX_SIZE];
    bool is_plain = user.len <= USER_ID_MAX && span_is_word(user, "_-");
    if (!user.len || (!is_plain && !digest_bytes(user, &digest)))
        return;
    llm_take(r, LLM_USER_ID);
    add_escaped(out, name, is_plain ? user : digest_hex(&digest, hex));
}

bool llm_is_blank(struct span text) {
    while (text.len) {
        uint32_t c = jnode_take_character(&text);
        if (c != ' ' && (c < '\t' || c > '\r'))
            return false;
    }
    return true;
}

static void add_joined(const struct llm_part *parts, struct buf *out) {
    size_t start = out->len;
    LLM_EACH(llm_part, part, parts) {
        if (part->type == LLM_TEXT && out->len > start)
            buf_add_text(out, "\\n\\n");
        buf_add(out, part->text);
    }
}

void llm_add_text(const struct llm_part *parts, const char *name, struct buf *out) {
    add_key(out, name);
    buf_add_char(out, '"');
    add_joined(parts, out);
    buf_add_char(out, '"');
}

bool llm_is_plain_text(const struct llm_part *parts, bool with_marks) {
    LLM_EACH(llm_part, part, parts)
        if (part->type != LLM_TEXT || (with_marks && part->cache_mark))
            return false;
    return true;
}

bool llm_mark_is_long(const struct jnode *cache_mark) {
    return jnode_is(jnode_get(cache_mark, "ttl"), "1h");
}

struct span llm_media_type(const struct llm_part *part) {
    static const char *const types[][2] = {
        {"jpg", "image/jpeg"}, {"jpeg", "image/jpeg"}, {"png", "image/png"},
        {"gif", "image/gif"},  {"webp", "image/webp"}, {"pdf", "application/pdf"},
        {"txt", "text/plain"}, {"csv", "text/csv"},    {"md", "text/markdown"},
        {"html", "text/html"}, {"mp3", "audio/mpeg"},  {"wav", "audio/wav"},
        {"mp4", "video/mp4"}};
    struct span path = part->url.len ? part->url : part->name;
    path = span_cut(&path, '?');
    size_t dot = path.len;
    while (dot && path.at[dot - 1] != '.')
        dot--;
    for (size_t i = 0; !part->media_type.len && i < COUNT(types); i++)
        if (span_is_nocase(span_after(path, dot), types[i][0]))
            return span_of(types[i][1]);
    return part->media_type;
}

void llm_add_url(const struct llm_part *part, const char *name, struct buf *out) {
    if (part->url.len) {
        add_escaped(out, name, part->url);
        return;
    }
    add_key(out, name);
    buf_printf(out, "\"data:%.*s;base64,", SPAN_ARG(llm_media_type(part)));
    buf_add(out, part->data);
    buf_add_char(out, '"');
}

/* Valid until `r->text` is written to. */
static struct span arguments_of(struct llm_request *r, const struct llm_part *call) {
    if (call->is_free_text)
        buf_printf(&r->text, "{\"input\":\"%.*s\"}", SPAN_ARG(jnode_inner(call->arguments)));
    else if (jnode_has_type(call->arguments, J_STRING))
        jnode_add_text(&r->text, call->arguments);
    else if (jnode_is_set(call->arguments))
        return jnode_raw(call->arguments);
    struct span json = span_trim(buf_span(&r->text));
    r->arena->failed |= r->text.failed;
    r->text.len = 0;
    return json.len ? json : SPAN("{}");
}

bool llm_add_arguments(struct llm_request *r, const struct llm_part *call, const char *name,
                       struct buf *out) {
    struct span json = arguments_of(r, call);
    add_key(out, name);
    buf_add(out, json);
    return jnode_has_type(call->arguments, J_OBJECT) ||
           jnode_has_type(jdoc_scan(&r->doc, json), J_OBJECT) ||
           llm_refuse(r, SPAN("arguments"), " that are not a JSON object");
}

void llm_add_arguments_text(struct llm_request *r, const struct llm_part *call, const char *name,
                            struct buf *out) {
    add_key(out, name);
    if (jnode_inner(call->arguments).len && !call->is_free_text)
        buf_add(out, jnode_raw(call->arguments));
    else
        jwrite_string(out, arguments_of(r, call));
}

/* Beside other tools, the model must call one of them or give the answer. */
bool llm_format_by_tool(struct llm_request *r) {
    const struct jnode *type = jnode_get(r->format.schema, "type");
    if (r->tool_choice >= LLM_TOOLS_ANY) /* so there is no text to hold to it */
        return llm_take(r, LLM_FORMAT);
    if (r->shape->abilities.refuses_forced_tool || (type && !jnode_is(type, "object")))
        return false;
    struct llm_tool tool = {.own_name = SPAN("pacer_json_answer"),
                            .description = r->format.description,
                            .schema = r->format.schema,
                            .form = LLM_ANSWER};
    if (!tool.description.len)
        tool.description = SPAN("Gives your final answer, as a JSON object.");
    if (!tool.schema)
        tool.schema = llm_constant(r, "{\"type\":\"object\",\"additionalProperties\":true}");
    r->tool_choice = r->tools && r->tool_choice == LLM_TOOLS_AUTO ? LLM_TOOLS_ANY : LLM_TOOLS_NAMED;
    r->tool_name = tool.own_name;
    struct contract *contract = &r->translation->translator->contract;
    contract->answers_by_tool = true;
    if (r->format.is_strict)
        contract_add_schema(contract, SPAN_NONE, jnode_raw(r->format.schema), SPAN_NONE);
    return llm_read_tool(r, tool, NULL) && llm_take(r, LLM_FORMAT);
}

bool llm_format_by_instruction(struct llm_request *r) {
    struct llm_part part = {LLM_TEXT, .text = SPAN("Give your answer as one JSON object, with no "
                                                   "other text and no code fence around it.")};
    for (r->next_part = &r->system; *r->next_part;)
        r->next_part = &(*r->next_part)->next;
    return !r->format.schema && llm_add_part(r, part, NULL) && llm_take(r, LLM_FORMAT);
}
