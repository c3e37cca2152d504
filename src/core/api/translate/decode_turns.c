/* Reads a request's turns and their parts. */

#include "core/api/translate/decode.h"
#include "core/api/translate/translate.h"
#include "lib/base/base64.h"
#include "lib/json/write.h"

enum { DATA_URL_HEAD_MAX = 256 };

struct span llm_keep_text(struct llm_request *r) {
    struct span kept = arena_copy(r->arena, buf_span(&r->text));
    r->arena->failed |= r->text.failed;
    r->text.len = 0;
    return kept;
}

struct span llm_escape(struct llm_request *r, struct span plain) {
    jwrite_inner(&r->text, plain);
    return llm_keep_text(r);
}

const struct jnode *llm_constant(struct llm_request *r, const char *json) {
    const struct jnode *root = jdoc_scan(&r->doc, span_of(json));
    struct jnode *nodes = root ? arena_array(r->arena, root->size, sizeof *root) : NULL;
    r->arena->failed |= !nodes;
    return nodes ? memcpy(nodes, root, root->size * sizeof *root) : NULL;
}

bool llm_begin_turn(struct llm_request *r, enum llm_role role) {
    struct llm_turn *turn = arena_alloc(r->arena, sizeof *turn);
    if (!turn)
        return false;
    turn->role = role;
    *(r->last_turn ? &r->last_turn->next : &r->turns) = turn;
    r->last_turn = turn;
    r->next_part = &turn->parts;
    return true;
}

bool llm_begin_turn_of(struct llm_request *r, const struct jnode *role) {
    static const char *const names[] = {
        [LLM_SYSTEM] = "system", [LLM_USER] = "user", [LLM_ASSISTANT] = "assistant"};
    int index = jnode_is(role, "developer") ? LLM_SYSTEM : jnode_index(role, names, COUNT(names));
    return index == NONE ? llm_refuse(r, SPAN("role"), " with this value")
                         : llm_begin_turn(r, (enum llm_role)index);
}

struct llm_part *llm_add_part(struct llm_request *r, struct llm_part part,
                              const struct jnode *holder) {
    struct llm_part *kept = *r->next_part = arena_alloc(r->arena, sizeof part);
    if (!kept)
        return NULL;
    JNODE_EACH_KEY(key, holder)
        if ((jnode_is(key, "cache_control") || jnode_is(key, "prompt_cache_breakpoint")) &&
            jnode_is_set(jnode_value(key)))
            part.cache_mark = jnode_value(key);
    llm_note(r, LLM_CACHE_MARKS, part.cache_mark);
    *kept = part;
    r->next_part = &kept->next;
    return kept;
}

bool llm_read_text(struct llm_request *r, const struct jnode *string, const struct jnode *holder) {
    if (jnode_is_set(string) && string->type != J_STRING)
        return llm_refuse(r, llm_name_of(string), " that is not text");
    return !jnode_inner(string).len ||
           llm_add_part(r, (struct llm_part){LLM_TEXT, .text = jnode_inner(string)}, holder);
}

/* Some libraries write each '/' as "\/". */
static struct span without_backslashes(struct llm_request *r, struct span text) {
    if (!text.len || !memchr(text.at, '\\', text.len))
        return text;
    while (text.len) {
        uint32_t c = jnode_take_character(&text);
        if (c > ' ' && c < 0x7F && c != '"' && c != '\\')
            buf_add_char(&r->text, (char)c);
    }
    return llm_keep_text(r);
}

/* Only some APIs take a file of text, and all take text. */
static bool read_text_file(struct llm_request *r, struct llm_part part,
                           const struct jnode *holder) {
    struct buf bytes = buf_with_limit(part.data.len + KIB);
    bool is_base64 = base64_add_decoded(&bytes, part.data);
    if (part.name.len)
        buf_printf(&r->text, "%.*s:\\n", SPAN_ARG(part.name));
    struct span text = llm_escape(r, buf_span(&bytes));
    buf_free(&bytes);
    if (!is_base64)
        return llm_refuse(r, part.member, " that is not base64");
    return !text.len || llm_add_part(r, (struct llm_part){LLM_TEXT, .text = text}, holder);
}

bool llm_read_medium(struct llm_request *r, struct llm_part part, const struct jnode *url,
                     const struct jnode *holder) {
    struct span link = jnode_inner(url);
    if (span_starts_nocase(link, "data:")) {
        part.data = span_after(link, strlen("data:"));
        struct span head = span_cut(&part.data, ',');
        if (!span_ends(head, ";base64") || head.len > DATA_URL_HEAD_MAX)
            return llm_refuse(r, part.member, " that is not base64");
        part.media_type = span_cut(&head, ';');
    } else if (!part.data.len) {
        part.url = link;
    }
    if (!part.url.len && !part.data.len)
        return llm_refuse(r, part.member, " without its content or a URL");
    if (r->last_turn->role == LLM_SYSTEM)
        return llm_refuse(r, part.member, " in a system message");
    part.data = without_backslashes(r, part.data);
    part.media_type = without_backslashes(r, part.media_type);
    if (span_is(part.media_type, "image/jpg"))
        part.media_type = SPAN("image/jpeg");
    if (part.data.len &&
        (span_starts(part.media_type, "text/") || span_is(part.media_type, "application/json")))
        return read_text_file(r, part, holder);
    part.detail = jnode_is_set(part.detail) && !jnode_is(part.detail, "auto") ? part.detail : NULL;
    llm_note(r, LLM_IMAGE_DETAIL, part.detail);
    return llm_add_part(r, part, holder);
}

bool llm_read_content(struct llm_request *r, const struct jnode *content, llm_part_reader *read) {
    JNODE_EACH(part, content)
        if (!read(r, part))
            return false;
    return jnode_first(content) || is_empty(content) || llm_read_text(r, content, NULL);
}

/* Unsigned reasoning is for the chat servers that want their own back. */
static bool add_thought(struct llm_request *r, struct llm_thought thought) {
    struct translation *translation = r->translation;
    if (!thought.signature.len && (translation->to != API_CHAT || !thought.text.len))
        return true;
    translation->made |= thought.signature.len ? EDIT_BIT(EDIT_SIGNED_THINKING) : 0;
    return llm_add_part(r, (struct llm_part){LLM_THINKING, .thought = thought}, NULL);
}

bool llm_read_thought(struct llm_request *r, struct llm_thought thought, const char *maker,
                      const struct jnode *signature) {
    const struct seal_key *key = &r->translation->translator->key;
    struct span seal = seal_find(thought.signature = jnode_inner(signature));
    bool holds = !(r->shape->without & EDIT_BIT(EDIT_SIGNED_THINKING)) &&
                 !(r->shape->past_is_edited && span_is(key->issuer, ISSUER_ANTHROPIC));
    struct span list = holds && seal.at ? seal_open(key, seal, r->arena) : SPAN_NONE;
    if (holds && !seal.at && maker && span_is(key->issuer, maker))
        return add_thought(r, thought);
    if (!list.at && thought.signature.len)
        llm_drop(r, SPAN("signed_reasoning"));
    for (struct llm_thought sealed; seal_take_thought(&list, &sealed);) {
        sealed.text = sealed.signature.len ? sealed.text : thought.text;
        if (!add_thought(r, sealed))
            return false;
    }
    return true;
}

bool llm_read_call(struct llm_request *r, struct llm_part call, const struct jnode *holder) {
    const struct jnode *id = jnode_get(holder, jnode_get(holder, "call_id") ? "call_id" : "id");
    if (!call.name.len || r->last_turn->role != LLM_ASSISTANT)
        return llm_refuse(r, call.member, " without a name, or not from the assistant");
    call.type = LLM_CALL;
    call.id = seal_strip(jnode_inner(id));
    call.name = llm_tool_name(r, jnode_inner(jnode_get(holder, "namespace")), call.name);
    return (!seal_find(jnode_inner(id)).at ||
            llm_read_thought(r, (struct llm_thought){0}, NULL, id)) &&
           llm_add_part(r, call, holder);
}

bool llm_read_result(struct llm_request *r, struct llm_part result, const struct jnode *content,
                     llm_part_reader *read, const struct jnode *holder) {
    result.type = LLM_RESULT;
    result.id = seal_strip(result.id);
    struct llm_part *kept = llm_add_part(r, result, holder);
    if (!kept)
        return false;
    r->next_part = &kept->content;
    bool done = llm_read_content(r, content, read);
    r->next_part = &kept->next;
    for (struct llm_part *part = kept->content; part && done; part = part->next) {
        if (part->type > LLM_VIDEO)
            return llm_refuse(r, result.member, " that holds more than text and media");
        kept->cache_mark = part->cache_mark ? part->cache_mark : kept->cache_mark;
        part->cache_mark = NULL;
    }
    return done;
}
