/* OpenAI's Responses: how its replies are read, and its codec. */
#include "core/api/responses/responses.h"

#include "core/api/accept.h"
#include "core/api/answer/canned.h"
#include "core/api/prompt_size.h"
#include "core/api/tool_answer.h"

/* By its status, and the reason for that. */
static enum finish finish_of_response(const struct jnode *response) {
    const struct jnode *status = jnode_get(response, "status");
    enum finish cause = finish_of(jnode_get(jnode_get(response, "incomplete_details"), "reason"));
    return cause && finish_of(status) != FINISH_FAILED ? cause : finish_of(status);
}

static enum content content_of_delta(struct span subject) {
    if (span_is(subject, "output_text") || span_is(subject, "refusal") ||
        span_starts(subject, "audio"))
        return CONTENT_TEXT;
    return span_starts(subject, "reasoning") ? CONTENT_REASONING : CONTENT_TOOL;
}

static void read_delta(struct reply *reply, struct reply_step *step, struct span subject) {
    bool had_tool_call = reply->has_tool_call;
    int64_t size_before = reply->output_size;
    reply_add_content(reply, step, content_of_delta(subject), jnode_get(step->json, "delta"));
    reply->has_tool_call = had_tool_call; /* the item's type says whether the client must run it */
    reply->open_has_content |= step->content != CONTENT_NONE;
    if (span_is(subject, "audio")) /* base64, not text */
        reply->output_size = size_before;
}

static bool is_tool_call(const struct jnode *item) {
    static const char *const types[] = {"function_call",    "custom_tool_call", "computer_call",
                                        "local_shell_call", "shell_call",       "apply_patch_call"};
    const struct jnode *type = jnode_get(item, "type");
    return jnode_index(type, types, COUNT(types)) != NONE ||
           jnode_is(type, "mcp_approval_request") ||
           (jnode_is(type, "tool_search_call") && jnode_is(jnode_get(item, "execution"), "client"));
}

/* An item that is whole, and of which no part has been seen. */
static void read_item(struct reply *reply, struct reply_step *step, const struct jnode *item) {
    bool is_message = jnode_is(jnode_get(item, "type"), "message");
    reply->output_size += size_of_string(jnode_get(item, "arguments"));
    JNODE_EACH(part, jnode_get(item, "content"))
        reply_add_content(reply, step, is_message ? CONTENT_TEXT : CONTENT_REASONING,
                          jnode_get(part, jnode_get(part, "refusal") ? "refusal" : "text"));
    if (is_tool_call(item)) {
        reply->has_tool_call = true;
        step->content = CONTENT_TOOL;
    } else if (jnode_is(jnode_get(item, "type"), "image_generation_call")) {
        step->content = MAX(step->content, CONTENT_TEXT);
    }
}

static struct span image_model(const struct jnode *response) {
    JNODE_EACH(tool, jnode_get(response, "tools"))
        if (jnode_is(jnode_get(tool, "type"), "image_generation") &&
            jnode_inner(jnode_get(tool, "model")).len)
            return jnode_inner(jnode_get(tool, "model"));
    return SPAN("gpt-image-1"); /* the tool's default */
}

/* Opening a page is free. A container is paid for once, by the first of the calls that use it. */
static void read_tool_fees(struct reply *reply, const struct jnode *response) {
    struct billing *billing = &reply->billing;
    const struct jnode *tools = jnode_get(response, "tool_usage");
    const struct jnode *images = jnode_get(tools, "image_gen");
    int64_t searches = usage_token_count(jnode_get(jnode_get(tools, "web_search"), "num_requests"));
    int32_t seen = 0;
    billing->file_searches = 0;
    if (jnode_count(jnode_get(images, "output_tokens")) > 0 && !billing->drawing)
        billing->drawing =
            usage_read_pass(images, image_model(response), USAGE_OPENAI, reply->arena);
    JNODE_EACH(item, jnode_get(response, "output")) {
        const struct jnode *type = jnode_get(item, "type");
        const struct jnode *action = jnode_get(jnode_get(item, "action"), "type");
        seen += jnode_is(type, "web_search_call") && (!action || jnode_is(action, "search"));
        billing->file_searches += jnode_is(type, "file_search_call");
        billing->lacks_a_part |= jnode_is(type, "code_interpreter_call") ||
                                 jnode_is(type, "shell_call_output") ||
                                 jnode_is(type, "x_search_call") ||
                                 (jnode_is(type, "image_generation_call") && !billing->drawing);
    }
    billing->web_searches = searches != NONE ? (int32_t)searches : MAX(seen, billing->web_searches);
}

static void read_item_start(struct reply *reply, const struct jnode *event) {
    const struct jnode *item = jnode_get(event, "item");
    reply->open_index = MAX(jnode_count(jnode_get(event, "output_index")), 0);
    reply->open_is_text = jnode_is(jnode_get(item, "type"), "message");
    reply->has_opened = true;
    reply->open_has_content = false;
    reply->has_tool_call |= is_tool_call(item);
    reply->may_be_quiet = !reply->open_is_text && !is_tool_call(item);
}

static void read_outcome(struct reply *reply, const struct jnode *response) {
    reply_keep_names(reply, response);
    usage_read(jnode_get(response, "usage"), USAGE_OPENAI, &reply->usage, &reply->billing);
    service_read(&reply->billing.service, jnode_get(response, "service_tier"), NULL, NULL);
    read_tool_fees(reply, response);
    reply->finish = finish_of_response(response);
    JNODE_EACH(item, jnode_get(response, "output")) {
        references_add_signature(&reply->issued, jnode_get(item, "encrypted_content"));
        references_add(&reply->issued, jnode_get(item, "id"));
    }
    references_add(&reply->issued, jnode_get(jnode_get(response, "conversation"), "id"));
    references_add(&reply->issued, jnode_get(response, "id"));
}

static void observe_event(struct reply *reply, struct reply_step *step) {
    const struct jnode *event = step->json;
    struct span type = jnode_inner(jnode_get(event, "type"));
    reply->sequence = MAX(reply->sequence + 1, jnode_count(jnode_get(event, "sequence_number")));
    if (!span_starts(type, "response."))
        return;
    type = span_after(type, strlen("response."));
    if (reply->transcript_limit)
        transcript_add(reply, type, event);
    if (span_ends(type, ".delta")) {
        read_delta(reply, step, span_head(type, type.len - strlen(".delta")));
    } else if (span_is(type, "output_item.added")) {
        read_item_start(reply, event);
    } else if (span_is(type, "output_item.done")) {
        if (!reply->open_has_content)
            read_item(reply, step, jnode_get(event, "item"));
        reply->open_index = NONE;
        reply->may_be_quiet = false;
    } else if (span_is(type, "created")) {
        reply_keep_names(reply, jnode_get(event, "response"));
        references_add(&reply->issued, jnode_get(jnode_get(event, "response"), "id"));
    } else if (span_is(type, "completed") || span_is(type, "incomplete")) {
        read_outcome(reply, jnode_get(event, "response"));
        reply->all_finished = true;
        step->verdict = REPLY_ENDS;
    } else if (span_is(type, "failed")) {
        read_outcome(reply, jnode_get(event, "response"));
        step->verdict = REPLY_ERROR;
    }
}

static void observe_whole(struct reply *reply, struct reply_step *step) {
    const struct jnode *output = jnode_get(step->json, "output");
    read_outcome(reply, step->json);
    JNODE_EACH(item, output)
        read_item(reply, step, item);
    if (reply->finish == FINISH_FAILED)
        reply_break(step, REPLY_GAVE_UP);
    else if (!jnode_has_type(output, J_ARRAY) && !jnode_get(step->json, "status"))
        reply_break(step, "its reply has no output");
}

static void add_text(const struct jnode *response, struct buf *out) {
    JNODE_EACH(item, jnode_get(response, "output"))
        if (jnode_is(jnode_get(item, "type"), "message"))
            content_add_text(jnode_get(item, "content"), out);
}

static void visit_calls(const struct jnode *response, tool_visitor *visit, void *context) {
    tool_calls_visit_items(jnode_get(response, "output"), visit, context);
}

static void take_call(struct tool_answer *a, const struct jnode *item) {
    if (!tool_use_is_call(item))
        return;
    struct tool_exchange call = tool_use_call(item);
    if (!a->has_call)
        jnode_add_text(&a->item_id, jnode_get(item, "id"));
    tool_answer_take(a, &call, NONE);
    if (a->visit)
        a->visit(a, &call);
}

static void read_tool_answer(struct tool_answer *a, const struct jnode *json, bool is_stream) {
    const struct jnode *type = jnode_get(json, "type");
    if (jnode_is(type, "response.output_item.done"))
        take_call(a, jnode_get(json, "item"));
    if (is_stream && !jnode_is(type, "response.completed") &&
        !jnode_is(type, "response.incomplete"))
        return;
    const struct jnode *response = is_stream ? jnode_get(json, "response") : json;
    jnode_add_text(&a->response_id, jnode_get(response, "id"));
    JNODE_EACH(item, a->has_call ? NULL : jnode_get(response, "output"))
        take_call(a, item);
    a->is_complete = true;
}

/* clang-format off */
#define PART(text) "{'type':'output_text','annotations':[],'logprobs':[],'text':'" text "'}"
#define ITEM(status, parts) \
    "{'id':'msg_$i','type':'message','role':'assistant','status':'" status "'," \
    "'content':[" parts "]}"
#define RESPONSE(status, output, usage) \
    "{'id':'resp_$i','object':'response','created_at':$c,'status':'" status "','model':'$m'," \
    "'error':null,'incomplete_details':null,'instructions':null,'metadata':{},'tools':[]," \
    "'tool_choice':'auto','parallel_tool_calls':true,'temperature':null,'top_p':null," \
    "'output':[" output "],'usage':" usage "}"
#define WHOLE_RESPONSE RESPONSE("completed", ITEM("completed", PART("$t")), \
    "{'input_tokens':0,'input_tokens_details':{'cached_tokens':0,'cache_write_tokens':0}," \
    "'output_tokens':0,'output_tokens_details':{'reasoning_tokens':0},'total_tokens':0}")
#define STEP(number, type, rest) CANNED_EVENT("response." type, ",'sequence_number':" #number "," rest)
#define IN_PART "'item_id':'msg_$i','output_index':0,'content_index':0,"
static const struct canned canned = {
    WHOLE_RESPONSE,
    STEP(0, "created", "'response':" RESPONSE("in_progress", "", "null"))
    STEP(1, "in_progress", "'response':" RESPONSE("in_progress", "", "null"))
    STEP(2, "output_item.added", "'output_index':0,'item':" ITEM("in_progress", ""))
    STEP(3, "content_part.added", IN_PART "'part':" PART(""))
    STEP(4, "output_text.delta", IN_PART "'logprobs':[],'delta':'$t'")
    STEP(5, "output_text.done", IN_PART "'logprobs':[],'text':'$t'")
    STEP(6, "content_part.done", IN_PART "'part':" PART("$t"))
    STEP(7, "output_item.done", "'output_index':0,'item':" ITEM("completed", PART("$t"))),
    NULL,
    STEP(8, "completed", "'response':" WHOLE_RESPONSE)};
/* clang-format on */

const struct codec responses_codec = {
    .members = TAKES(M_STREAM) | TAKES(M_MAX_OUTPUT_TOKENS) | TAKES(M_PROMPT) | TAKES(M_INPUT) |
               TAKES(M_INSTRUCTIONS) | TAKES(M_TOOLS) | TAKES(M_TOOL_CHOICE) | TAKES(M_TEXT) |
               TAKES(M_REASONING) | TAKES(M_PREVIOUS_RESPONSE_ID) | TAKES(M_CONVERSATION) |
               TAKES(M_BACKGROUND) | TAKES(M_SERVICE_TIER),
    .turns = "input",
    .system = "instructions",
    .text_part = "input_text",
    .tool_schema = "parameters",
    .has_system_turns = true,
    .inspect = responses_inspect,
    .edit = responses_edit,
    .observe_whole = observe_whole,
    .free_reply = transcript_free,
    .errors_have_usage = true,
    .write_error = api_error_write_openai,
    .generates = true,
    .finish_of = finish_of_response,
    .add_text = add_text,
    .visit_calls = visit_calls,
    .read_tool_answer = read_tool_answer,
    .canned = &canned,
    .numbers_events = true,
    .observe_event = observe_event,
    .can_truncate = transcript_is_usable,
    .write_truncation = transcript_write_truncation,
    .assemble_event = responses_assemble_event,
    .assemble_end = responses_assemble_end,
    .to_stream = responses_to_stream,
    .follow = responses_follow,
    .decode = responses_decode,
    .writer = &responses_writer,
    .clean_turn = responses_clean_turn,
    .title = "the Responses API",
    .encode = responses_encode,
    .read_event = responses_read_event,
    .read_body = responses_read_body,
    .call_id_max = 64,
    .count_member = "input_tokens",
};
