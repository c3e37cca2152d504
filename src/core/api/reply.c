#include "core/api/reply.h"

#include "core/api/codec.h"
#include "core/api/prompt_size.h"
#include "core/tokens/estimate.h"

enum { CHOICES_MAX = 65536 };

void reply_init(struct reply *reply, enum api api, int64_t choices, size_t transcript_limit,
                struct arena *arena) {
    *reply = (struct reply){.api = api,
                            .usage = USAGE_UNKNOWN,
                            .sequence = NONE,
                            .arena = arena,
                            .choices_expected = choices,
                            .other_choices = buf_with_limit(CHOICES_MAX),
                            .billing = BILLING_UNKNOWN,
                            .open_index = NONE,
                            .transcript_limit = transcript_limit};
}

void reply_free(struct reply *reply) {
    buf_free(&reply->other_choices);
    if (codecs[reply->api]->free_reply)
        codecs[reply->api]->free_reply(reply);
}

void reply_break(struct reply_step *step, const char *problem) {
    step->verdict = REPLY_BROKEN;
    step->problem = problem;
}

void reply_add_content(struct reply *reply, struct reply_step *step, enum content content,
                       const struct jnode *string) {
    if (jnode_inner(string).len == 0)
        return;
    reply->output_size += size_of_string(string);
    reply->has_reasoning |= content == CONTENT_REASONING;
    reply->has_text |= content == CONTENT_TEXT;
    reply->has_tool_call |= content == CONTENT_TOOL;
    step->content = MAX(step->content, content);
}

void reply_keep_name(struct reply *reply, struct span *kept, struct span name) {
    if (!kept->at && name.len > 0 && name.len <= IDENTIFIER_MAX)
        *kept = arena_copy(reply->arena, name);
}

void reply_keep_names(struct reply *reply, const struct jnode *object) {
    if (reply->id.at && reply->model.at)
        return;
    reply_keep_name(reply, &reply->id, jnode_inner(jnode_get(object, "id")));
    reply_keep_name(reply, &reply->model, jnode_inner(jnode_get(object, "model")));
    const struct jnode *created = jnode_get(object, "created");
    if (jnode_count(created) > 0)
        reply_keep_name(reply, &reply->created, jnode_raw(created));
}

static bool reports_error(const struct jnode *json) {
    JNODE_EACH_KEY(key, json) {
        const struct jnode *value = jnode_value(key);
        if (jnode_is(key, "error")
                ? value->type == J_OBJECT || jnode_inner(value).len > 0
                : jnode_is(value, "error") && (jnode_is(key, "type") || jnode_is(key, "object")))
            return true;
    }
    return false;
}

static struct reply_step read_json(struct reply *reply, struct span text, struct jdoc *doc,
                                   void (*read)(struct reply *, struct reply_step *)) {
    struct reply_step step = {.json = jdoc_scan(doc, text)};
    if (!jnode_has_type(step.json, J_OBJECT))
        reply_break(&step, "it sent something that is not a JSON object");
    else if (reports_error(step.json))
        step.verdict = REPLY_ERROR;
    else
        read(reply, &step);
    if (step.verdict == REPLY_ERROR && codecs[reply->api]->errors_have_usage)
        usage_read(jnode_get(step.json, "usage"), USAGE_OPENAI, &reply->usage, &reply->billing);
    return step;
}

static struct reply_step read_done(struct reply *reply) {
    struct reply_step step = {.verdict = REPLY_ENDS};
    /* Some engines ignore `n`, so the choices that began are all that there will be. */
    reply->all_finished = reply->choices_seen && reply->choices_finished == reply->choices_seen;
    /* Snowflake gives no finish reason. A server that counts the output has come to its end. */
    reply->all_finished |= !reply->choices_finished && reply->usage_came_last &&
                           reply->usage.output > 0 && reply->content_events;
    if (!reply->all_finished)
        reply_break(&step, "it sent [DONE] before a finish reason");
    return step;
}

struct reply_step reply_read_event(struct reply *reply, const struct sse_event *event,
                                   struct jdoc *doc) {
    struct span data = span_trim(event->data);
    if (span_is(event->name, "error"))
        return (struct reply_step){.verdict = REPLY_ERROR, .json = jdoc_scan(doc, data)};
    if (data.len == 0)
        return (struct reply_step){.verdict = REPLY_GOES_ON};
    struct reply_step step = span_is(data, "[DONE]")
                                 ? read_done(reply)
                                 : read_json(reply, data, doc, codecs[reply->api]->observe_event);
    reply->has_ended = step.verdict == REPLY_ENDS;
    reply->content_events += step.content != CONTENT_NONE;
    return step;
}

struct reply_step reply_read_whole(struct reply *reply, struct span body, struct jdoc *doc) {
    struct reply_step step = read_json(reply, body, doc, codecs[reply->api]->observe_whole);
    if (step.verdict == REPLY_GOES_ON) {
        step.verdict = REPLY_ENDS;
        reply->all_finished = true;
    }
    return step;
}

struct usage reply_usage(const struct reply *reply, int64_t estimated_input) {
    struct usage usage = reply->usage;
    if (usage.input == NONE) {
        usage.input = estimated_input;
        usage.estimated = true;
    }
    if (codecs[reply->api]->generates && (usage.output == NONE || !reply->all_finished)) {
        /* A content event has at least one token. */
        int64_t seen = MAX(estimate_tokens(reply->output_size), reply->content_events);
        usage.output = usage.output == NONE ? seen : MAX(usage.output, reply->content_events);
        usage.estimated = true;
    }
    return usage;
}

int64_t reply_streamed_tokens(const struct reply *reply, const struct usage *usage) {
    return usage->output - reply->billing.unseen_output -
           (reply->has_reasoning ? 0 : MAX(usage->reasoning, 0));
}

bool reply_can_truncate(const struct reply *reply) {
    return reply->has_text && !reply->has_tool_call && !reply->has_stop_reason &&
           (reply->open_index == NONE || reply->open_is_text) &&
           (!codecs[reply->api]->can_truncate || codecs[reply->api]->can_truncate(reply));
}

void reply_write_truncation(const struct reply *reply, const struct usage *usage, struct jdoc *doc,
                            struct buf *out) {
    if (codecs[reply->api]->write_truncation)
        codecs[reply->api]->write_truncation(reply, usage, doc, out);
}

struct span reply_missing_end(const struct reply *reply) {
    return span_of(codecs[reply->api]->stream_end);
}
