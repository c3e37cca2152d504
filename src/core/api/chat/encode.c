/* Writes a neutral request as a chat request. The codec's `edit` adds the cap, whose name differs
 * from server to server. */
#include "core/api/chat/chat.h"
#include "core/api/thinking.h"
#include "core/api/translate/openai.h"
#include "core/api/translate/translate.h"

enum { OPENAI_STOPS_MAX = 4 };

static bool add_part(struct llm_request *r, const struct llm_part *part, bool marks,
                     struct buf *out) {
    if (part->type == LLM_TEXT) {
        add_fixed(out, "{'type':'text'");
        add_escaped(out, "text", part->text);
    } else if (part->type == LLM_IMAGE) {
        add_fixed(out, "{'type':'image_url','image_url':{");
        llm_add_url(part, "url", out);
        add_member(out, "detail", llm_take(r, LLM_IMAGE_DETAIL) ? part->detail : NULL);
        buf_add_char(out, '}');
    } else if (part->type == LLM_DOCUMENT && part->data.len) {
        add_fixed(out, "{'type':'file','file':{");
        add_escaped(out, "filename", part->name.len ? part->name : SPAN("document.pdf"));
        llm_add_url(part, "file_data", out);
        buf_add_char(out, '}');
    } else {
        return llm_refuse(r, part->member, part->type == LLM_DOCUMENT ? " by URL" : "");
    }
    openai_add_mark(marks ? part->cache_mark : NULL, out);
    buf_add_char(out, '}');
    return true;
}

static bool add_message(struct llm_request *r, const char *opening, const struct llm_part *parts,
                        bool marks, struct buf *out) {
    add_fixed(out, opening);
    return openai_add_content(r, parts, "content", marks, add_part, out);
}

/* A tool's message holds only text, so its media follow in the user's. */
static bool add_user_turn(struct llm_request *r, const struct llm_part *parts, bool marks,
                          struct buf *out) {
    const struct llm_part *rest = parts;
    bool has_media = false;
    for (; rest && rest->type == LLM_RESULT; rest = rest->next) {
        add_fixed(out, "{'role':'tool'");
        add_escaped(out, "tool_call_id", rest->id);
        llm_add_text(rest->content, "content", out);
        buf_add_char(out, '}');
        has_media |= !llm_is_plain_text(rest->content, false);
        if (rest->is_error)
            llm_drop(r, SPAN("is_error"));
    }
    if (!has_media)
        return !rest || add_message(r, "{'role':'user'", rest, marks, out);
    add_fixed(out, "{'role':'user','content':[");
    LLM_EACH(llm_part, part, parts) {
        LLM_EACH(llm_part, inner, part->content)
            if (inner->type != LLM_TEXT && !add_part(r, inner, marks, out))
                return false;
        if (part->type != LLM_RESULT && !add_part(r, part, marks, out))
            return false;
    }
    buf_add_text(out, "]}");
    return true;
}

/* Gemini wants a signature on a turn's first call. */
static void add_calls(struct llm_request *r, const struct llm_part *parts, struct buf *out) {
    bool is_gemini = span_is(r->translation->translator->key.issuer, ISSUER_GOOGLE), any = false;
    struct span signature = is_gemini ? NO_SIGNATURE : SPAN_NONE;
    LLM_EACH(llm_part, part, parts) {
        signature = part->thought.signature.len ? part->thought.signature : signature;
        if (part->type != LLM_CALL)
            continue;
        add_fixed(out, any ? "{" : "'tool_calls':[{");
        add_escaped(out, "id", part->id);
        add_fixed(out, "'type':'function','function':{");
        add_escaped(out, "name", part->name);
        llm_add_arguments_text(r, part, "arguments", out);
        buf_add_char(out, '}');
        if (is_gemini)
            chat_add_signature(signature, out);
        buf_add_char(out, '}');
        signature = SPAN_NONE;
        any = true;
    }
    buf_add_text(out, any ? "]" : "");
}

static bool add_assistant_turn(struct llm_request *r, const struct llm_part *parts,
                               struct buf *out) {
    bool has_text = false, has_reasoning = false;
    add_fixed(out, "{'role':'assistant'");
    LLM_EACH(llm_part, part, parts) {
        const struct llm_thought *thought = &part->thought;
        if (part->type > LLM_TEXT && part->type < LLM_THINKING)
            return llm_refuse(r, part->member, " from the assistant");
        has_text |= part->type == LLM_TEXT;
        if (thought->text.len && thought->id.len && !has_reasoning) {
            add_escaped(out, span_is(thought->id, "reasoning") ? "reasoning" : "reasoning_content",
                        thought->text);
            has_reasoning = true;
        }
    }
    if (has_text)
        llm_add_text(parts, "content", out);
    else
        add_fixed(out, "'content':null");
    add_calls(r, parts, out);
    buf_add_char(out, '}');
    return true;
}

static bool add_messages(struct llm_request *r, struct buf *out) {
    bool marks = openai_takes_marks(r);
    add_fixed(out, "'messages':[");
    bool done = !r->system || add_message(r, "{'role':'system'", r->system, marks, out);
    for (const struct llm_turn *turn = r->turns; turn && done; turn = turn->next)
        done = turn->role == LLM_USER ? add_user_turn(r, turn->parts, marks, out)
               : turn->role == LLM_ASSISTANT
                   ? add_assistant_turn(r, turn->parts, out)
                   : add_message(r, "{'role':'system'", turn->parts, marks, out);
    buf_add_char(out, ']');
    return done;
}

static void add_format(struct llm_request *r, struct buf *out) {
    if (!llm_take(r, LLM_FORMAT))
        return;
    add_fixed(out, "'response_format':{");
    add_fixed(out,
              r->format.schema ? "'type':'json_schema','json_schema':{" : "'type':'json_object'");
    if (r->format.schema)
        openai_add_schema_format(r, out);
    buf_add_text(out, r->format.schema ? "}}" : "}");
}

bool chat_encode(struct llm_request *r, struct buf *out) {
    enum kind kind = r->shape->kind;
    enum effort effort = llm_effort(r, ANY_EFFORT);
    buf_add_char(out, '{');
    add_escaped(out, "model", r->model);
    openai_add_options(r, out);
    llm_add_option(r, LLM_VERBOSITY, "verbosity", out);
    llm_add_stop(r, "stop", kind == KIND_OPENAI || kind == KIND_AZURE ? OPENAI_STOPS_MAX : SIZE_MAX,
                 out);
    if (kind_traits[kind].is_engine)
        llm_add_option(r, LLM_TOP_K, "top_k", out);
    if (effort != EFFORT_UNSET)
        add_escaped(out, "reasoning_effort", span_of(effort_names[effort]));
    if ((kind == KIND_VLLM || kind == KIND_SGLANG) && llm_take(r, LLM_PREFILL))
        add_fixed(out, "'continue_final_message':true,'add_generation_prompt':false");
    add_format(r, out);
    openai_add_tools(r, true, out);
    bool done = add_messages(r, out);
    buf_add_char(out, '}');
    return done;
}
