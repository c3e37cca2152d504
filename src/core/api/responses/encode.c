/* Writes a neutral request as a Responses request, which the provider is not to store. */
#include "core/api/responses/responses.h"
#include "core/api/thinking.h"
#include "core/api/translate/openai.h"
#include "core/api/translate/translate.h"

static bool add_part(struct llm_request *r, const struct llm_part *part, bool marks,
                     struct buf *out) {
    if (part->type == LLM_TEXT) {
        add_fixed(out, "{'type':'input_text'");
        add_escaped(out, "text", part->text);
    } else if (part->type == LLM_IMAGE) {
        bool has_detail = part->detail && llm_take(r, LLM_IMAGE_DETAIL);
        add_fixed(out, "{'type':'input_image'");
        add_escaped(out, "detail", has_detail ? jnode_inner(part->detail) : SPAN("auto"));
        llm_add_url(part, "image_url", out);
    } else if (part->type == LLM_DOCUMENT) {
        add_fixed(out, "{'type':'input_file'");
        if (part->data.len)
            add_escaped(out, "filename", part->name.len ? part->name : SPAN("document.pdf"));
        llm_add_url(part, part->data.len ? "file_data" : "file_url", out);
    } else {
        return llm_refuse(r, part->member, "");
    }
    openai_add_mark(marks ? part->cache_mark : NULL, out);
    buf_add_char(out, '}');
    return true;
}

static bool add_answer_item(struct llm_request *r, const struct llm_part *part, struct buf *out) {
    if (part->type == LLM_TEXT) {
        add_fixed(out, "{'role':'assistant'");
        add_escaped(out, "content", part->text);
    } else if (part->type == LLM_CALL) {
        add_fixed(out, "{'type':'function_call'");
        add_escaped(out, "call_id", part->id);
        add_escaped(out, "name", part->name);
        llm_add_arguments_text(r, part, "arguments", out);
    } else if (part->type != LLM_THINKING) {
        return llm_refuse(r, part->member, " from the assistant");
    } else if (part->thought.id.len) { /* else its maker gave it in another API */
        add_fixed(out, "{'type':'reasoning','summary':[]");
        add_escaped(out, "id", part->thought.id);
        add_escaped(out, "encrypted_content", part->thought.signature);
    } else {
        return true;
    }
    buf_add_char(out, '}');
    return true;
}

static bool add_turn(struct llm_request *r, const struct llm_turn *turn, bool marks,
                     struct buf *out) {
    const struct llm_part *part = turn->parts;
    for (; part && turn->role == LLM_ASSISTANT; part = part->next)
        if (!add_answer_item(r, part, out))
            return false;
    for (; part && part->type == LLM_RESULT; part = part->next) {
        add_fixed(out, "{'type':'function_call_output'");
        add_escaped(out, "call_id", part->id);
        if (part->is_error)
            llm_drop(r, SPAN("is_error"));
        if (!openai_add_content(r, part->content, "output", false, add_part, out))
            return false;
    }
    if (part)
        add_fixed(out, turn->role == LLM_USER ? "{'role':'user'" : "{'role':'system'");
    return !part || openai_add_content(r, part, "content", marks, add_part, out);
}

/* json_object is refused unless the input, not counting "instructions", has the word JSON. */
static bool add_input(struct llm_request *r, struct buf *out) {
    bool marks = openai_takes_marks(r);
    bool is_apart =
        llm_is_plain_text(r->system, marks) && !(r->options[LLM_FORMAT] && !r->format.schema);
    if (r->system && is_apart)
        llm_add_text(r->system, "instructions", out);
    add_fixed(out, "'input':[");
    bool done =
        is_apart || add_turn(r, &(struct llm_turn){LLM_SYSTEM, .parts = r->system}, marks, out);
    for (const struct llm_turn *turn = r->turns; turn && done; turn = turn->next)
        done = add_turn(r, turn, marks, out);
    buf_add_char(out, ']');
    return done;
}

static void add_text(struct llm_request *r, struct buf *out) {
    if (!r->options[LLM_FORMAT] && !r->options[LLM_VERBOSITY])
        return;
    add_fixed(out, "'text':{");
    llm_add_option(r, LLM_VERBOSITY, "verbosity", out);
    if (llm_take(r, LLM_FORMAT)) {
        add_fixed(out, r->format.schema ? "'format':{'type':'json_schema'"
                                        : "'format':{'type':'json_object'");
        if (r->format.schema)
            openai_add_schema_format(r, out);
        buf_add_char(out, '}');
    }
    buf_add_char(out, '}');
}

/* A model that does not reason refuses to include its reasoning. */
static void add_reasoning(struct llm_request *r, struct buf *out) {
    const struct request_shape *shape = r->shape;
    enum effort effort = llm_effort(r, ANY_EFFORT);
    if (effort != EFFORT_UNSET) {
        add_fixed(out, "'reasoning':{");
        add_escaped(out, "effort", span_of(effort_names[effort]));
        buf_add_text(out, r->thinking.shows_text ? ",\"summary\":\"auto\"}" : "}");
    }
    if (!shape->counting && (shape->abilities.efforts || !shape->is_listed) &&
        !(shape->without & EDIT_BIT(EDIT_HINTS))) {
        add_fixed(out, "'include':['reasoning.encrypted_content']");
        r->translation->made |= EDIT_BIT(EDIT_HINTS);
    }
}

bool responses_encode(struct llm_request *r, struct buf *out) {
    if (r->max_output_tokens != NONE && r->max_output_tokens < RESPONSES_MIN_OUTPUT_TOKENS)
        return llm_refuse(r, SPAN("max_tokens"), " below 16");
    buf_add_char(out, '{');
    add_escaped(out, "model", r->model);
    if (!r->shape->counting) {
        add_fixed(out, "'store':false");
        openai_add_options(r, out);
    }
    if (r->max_output_tokens != NONE)
        add_count(out, "max_output_tokens", r->max_output_tokens);
    add_reasoning(r, out);
    add_text(r, out);
    openai_add_tools(r, false, out);
    bool done = add_input(r, out);
    buf_add_char(out, '}');
    return done;
}
