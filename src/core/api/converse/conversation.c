/* Writes the system prompt and the turns of a Converse request. */
#include "core/api/converse/converse.h"
#include "core/api/translate/encode.h"

#define FILLER_BLOCK "{'text':'" LLM_FILLER "'}"

struct conversation {
    struct llm_request *r;
    struct buf *out;
    unsigned traits;
    bool has_tools;
    int documents;
    bool has_text, has_document; /* the open message */
};

/* From botocore's ImageFormat, DocumentFormat, AudioFormat and VideoFormat. */
static const struct {
    const char *media_type, *block, *format;
} formats[] = {
    {"image/png", "image", "png"},
    {"image/jpeg", "image", "jpeg"},
    {"image/jpg", "image", "jpeg"},
    {"image/gif", "image", "gif"},
    {"image/webp", "image", "webp"},
    {"application/pdf", "document", "pdf"},
    {"text/plain", "document", "txt"},
    {"text/csv", "document", "csv"},
    {"text/html", "document", "html"},
    {"text/markdown", "document", "md"},
    {"application/msword", "document", "doc"},
    {"application/vnd.openxmlformats-officedocument.wordprocessingml.document", "document", "docx"},
    {"application/vnd.ms-excel", "document", "xls"},
    {"application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "document", "xlsx"},
    {"text/", "document", "txt"},
    {"application/json", "document", "txt"},
    {"audio/mpeg", "audio", "mp3"},
    {"audio/mp3", "audio", "mp3"},
    {"audio/wav", "audio", "wav"},
    {"audio/flac", "audio", "flac"},
    {"audio/ogg", "audio", "ogg"},
    {"audio/aac", "audio", "aac"},
    {"video/mp4", "video", "mp4"},
    {"video/webm", "video", "webm"},
    {"video/mpeg", "video", "mpeg"},
    {"video/quicktime", "video", "mov"},
};

void converse_add_cache_point(const struct jnode *mark, unsigned traits, struct buf *out) {
    if (!mark || !(traits & CACHES) || span_ends(buf_span(out), "["))
        return;
    add_fixed(out, traits & IS_CLAUDE && llm_mark_is_long(mark)
                       ? "{'cachePoint':{'type':'default','ttl':'1h'}}"
                       : "{'cachePoint':{'type':'default'}}");
}

/* Converse refuses one that is blank. */
static bool add_text(struct buf *out, struct span text) {
    if (llm_is_blank(text))
        return false;
    add_fixed(out, "{");
    add_escaped(out, "text", text);
    buf_add_char(out, '}');
    return true;
}

static bool add_medium(struct conversation *c, const struct llm_part *part) {
    struct span type = llm_media_type(part);
    size_t row = 0;
    while (row < COUNT(formats) && !span_starts_nocase(type, formats[row].media_type))
        row++;
    if (part->url.len && !span_starts(part->url, "s3://"))
        return llm_refuse(c->r, part->member, " by URL");
    if (row == COUNT(formats) || !(part->url.len || part->data.len))
        return llm_refuse(c->r, part->member, " of this type");
    add_comma(c->out);
    buf_printf(c->out, "{\"%s\":{\"format\":\"%s\"", formats[row].block, formats[row].format);
    if (strcmp(formats[row].block, "document") == 0) { /* names must differ, and have no dot */
        buf_printf(c->out, ",\"name\":\"Document %d\"", ++c->documents);
        c->has_document = true;
    }
    add_fixed(c->out, part->url.len ? "'source':{'s3Location':{" : "'source':{");
    add_escaped(c->out, part->url.len ? "uri" : "bytes", part->url.len ? part->url : part->data);
    buf_add_text(c->out, part->url.len ? "}}}}" : "}}}");
    return true;
}

static bool fits_in_result(const struct conversation *c, const struct llm_part *part) {
    return part->type == LLM_TEXT || (part->type == LLM_IMAGE && c->traits & RESULTS_HOLD_IMAGES) ||
           (part->type == LLM_DOCUMENT && c->traits & RESULTS_HOLD_DOCUMENTS);
}

/* Adds what goes inside a result, or else what goes after it. */
static bool add_content_of(struct conversation *c, const struct llm_part *result, bool inside) {
    LLM_EACH(llm_part, part, result->content) {
        if (fits_in_result(c, part) != inside)
            continue;
        if (part->type == LLM_TEXT)
            add_text(c->out, part->text);
        else if (!add_medium(c, part))
            return false;
    }
    return true;
}

static bool add_result(struct conversation *c, const struct llm_part *result) {
    struct buf *out = c->out;
    bool has_status = c->has_tools && c->traits & RESULTS_HAVE_STATUS;
    add_comma(out);
    if (c->has_tools)
        buf_printf(out, "{\"toolResult\":{\"toolUseId\":\"%.*s\",%s\"content\":[",
                   SPAN_ARG(result->id),
                   result->is_error && has_status ? "\"status\":\"error\"," : "");
    else
        buf_printf(out, "{\"text\":\"The tool %.*s returned:\"}", SPAN_ARG(result->name));
    add_fixed(out, result->is_error && !has_status ? "{'text':'Error:'}" : "");
    if (!add_content_of(c, result, true))
        return false;
    add_fixed(out, span_ends(buf_span(out), "[") ? FILLER_BLOCK : "");
    buf_add_text(out, c->has_tools ? "]}}" : "");
    c->has_document = false;
    converse_add_cache_point(result->cache_mark, c->traits, out);
    return true;
}

static bool add_call(struct conversation *c, const struct llm_part *call) {
    add_comma(c->out);
    if (!c->has_tools) {
        buf_printf(c->out, "{\"text\":\"I called the tool %.*s with:\"},{", SPAN_ARG(call->name));
        llm_add_arguments_text(c->r, call, "text", c->out);
        buf_add_char(c->out, '}');
        return true;
    }
    buf_add_text(c->out, "{\"toolUse\":{");
    add_escaped(c->out, "toolUseId", call->id);
    add_escaped(c->out, "name", call->name);
    bool is_object = llm_add_arguments(c->r, call, "input", c->out);
    buf_add_text(c->out, "}}");
    return is_object;
}

static void add_thought(struct buf *out, const struct llm_thought *thought) {
    add_fixed(out, "{'reasoningContent':{");
    if (thought->is_redacted) {
        add_escaped(out, "redactedContent", thought->signature);
    } else {
        add_fixed(out, "'reasoningText':{");
        add_escaped(out, "text", thought->text);
        if (thought->signature.len)
            add_escaped(out, "signature", thought->signature);
        buf_add_char(out, '}');
    }
    buf_add_text(out, "}}");
}

static bool add_part(struct conversation *c, const struct llm_part *part, enum llm_role role) {
    if (part->type == LLM_THINKING) {
        add_thought(c->out, &part->thought);
        return true;
    }
    if (part->type == LLM_TEXT)
        c->has_text |= add_text(c->out, part->text);
    else if (part->type != LLM_CALL && role != LLM_USER)
        return llm_refuse(c->r, part->member, " from the assistant");
    else if (!(part->type == LLM_CALL ? add_call : add_medium)(c, part))
        return false;
    if (part->type != LLM_DOCUMENT) /* Bedrock refuses a cache point after most */
        converse_add_cache_point(part->cache_mark, c->traits, c->out);
    return true;
}

static void open_message(struct conversation *c, enum llm_role role) {
    add_fixed(c->out,
              role == LLM_USER ? "{'role':'user','content':[" : "{'role':'assistant','content':[");
    c->has_text = c->has_document = false;
}

/* No message may be empty, and a document needs a text beside it. */
static void close_message(struct conversation *c) {
    if (span_ends(buf_span(c->out), "[") || (c->has_document && !c->has_text))
        add_fixed(c->out, FILLER_BLOCK);
    buf_add_text(c->out, "]}");
}

static void add_filler(struct conversation *c, enum llm_role role) {
    open_message(c, role);
    close_message(c);
}

static bool add_turn(struct conversation *c, const struct llm_turn *turn) {
    const struct llm_part *rest = turn->parts;
    bool has_more = false;
    open_message(c, turn->role);
    for (; rest && rest->type == LLM_RESULT; rest = rest->next) {
        if (!add_result(c, rest))
            return false;
        LLM_EACH(llm_part, part, rest->content)
            has_more |= !fits_in_result(c, part);
    }
    if (rest != turn->parts && (rest || has_more) && c->has_tools &&
        c->traits & RESULTS_STAND_ALONE) {
        close_message(c);
        add_filler(c, LLM_ASSISTANT);
        open_message(c, LLM_USER);
    }
    for (const struct llm_part *result = turn->parts; result != rest; result = result->next)
        if (!add_content_of(c, result, false))
            return false;
    LLM_EACH(llm_part, part, rest)
        if (!add_part(c, part, turn->role))
            return false;
    close_message(c);
    return true;
}

bool converse_add_conversation(struct llm_request *r, unsigned traits, bool has_tools,
                               struct buf *out) {
    struct conversation c = {r, out, traits, .has_tools = has_tools};
    size_t start = out->len;
    add_fixed(out, "'system':[");
    LLM_EACH(llm_part, part, r->system)
        add_part(&c, part, LLM_SYSTEM);
    close_or_undo(out, start, ']');
    add_fixed(out, "'messages':[");
    if (r->turns->role != LLM_USER)
        add_filler(&c, LLM_USER);
    LLM_EACH(llm_turn, turn, r->turns)
        if (!add_turn(&c, turn))
            return false;
    bool goes_on =
        traits & GOES_ON && !r->shape->abilities.refuses_prefill && llm_take(r, LLM_PREFILL);
    if (r->last_turn->role != LLM_USER && !goes_on)
        add_filler(&c, LLM_USER);
    buf_add_char(out, ']');
    return true;
}
