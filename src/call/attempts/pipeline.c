#include "call/attempts/pipeline.h"

#include "call/call.h"
#include "core/api/answer/assemble.h"
#include "core/api/codec.h"
#include "core/api/translate/translator.h"
#include "services/runtime/worker.h"

bool pipeline_init(struct attempt *attempt, const struct pipeline_options *options) {
    struct pipeline *p = &attempt->pipeline;
    const struct limits *limits = &attempt->call->config->limits;
    size_t limit = (size_t)limits->reply;
    p->options = *options;
    p->translator = attempt->outgoing->translator;
    attempt->outgoing->translator = NULL;
    if (!attempt->streams)
        return true;
    p->is_unwanted = options->wants_usage ? NULL : codecs[options->api]->is_optional_usage;
    if (options->holds || !options->stream)
        return (p->assembly = assembly_new(options->api, limit)) != NULL;
    if (options->keeps_copy)
        p->copy = assembly_new(options->api, MIN(limit, (size_t)limits->cache));
    return !options->may_resume || (p->resume = resume_new(options->api, (size_t)limits->event));
}

void pipeline_free(struct pipeline *p) {
    translator_free(p->translator);
    assembly_free(p->assembly);
    assembly_free(p->copy);
    resume_free(p->resume);
}

/* An event in the client's API. */
static enum passage pass_on(struct attempt *attempt, const struct sse_event *event,
                            const struct jnode *json) {
    struct pipeline *p = &attempt->pipeline;
    struct buf *sink = attempt_sink(attempt);
    if (p->copy)
        assembly_add(p->copy, json);
    if (p->assembly) {
        assembly_add(p->assembly, json);
        if (assembly_is_full(p->assembly))
            return PASSAGE_FULL;
        if (!p->options.stream)
            return PASSAGE_SENT;
    }
    if (p->is_unwanted && p->is_unwanted(json))
        return PASSAGE_SENT;
    p->ending_at = sink->len;
    if (p->is_resuming) {
        enum resume_verdict verdict = resume_filter(p->resume, event, json, sink);
        if (verdict != RESUME_WRITTEN)
            return verdict == RESUME_MISMATCH ? PASSAGE_DIFFERS : PASSAGE_SWALLOWED;
    } else {
        sse_add_event(sink, event);
        if (p->resume)
            resume_note(p->resume, json);
    }
    return sink->failed ? PASSAGE_FULL : PASSAGE_SENT;
}

typedef enum passage event_taker(struct attempt *, const struct sse_event *, const struct jnode *);

static enum passage pass_each(struct attempt *attempt, struct span text, struct jdoc *doc,
                              event_taker *take) {
    struct sse_reader reader = sse_reader_with_limit(text.len);
    struct sse_event event;
    enum passage overall = PASSAGE_SWALLOWED;
    while (overall < PASSAGE_DIFFERS && text.len && sse_next(&reader, &text, &event) == SSE_EVENT) {
        enum passage passage = take(attempt, &event, jdoc_scan(doc, event.data));
        overall = passage == PASSAGE_SWALLOWED ? overall : passage;
    }
    sse_reader_free(&reader);
    return overall;
}

static void translate(struct attempt *attempt, const struct jnode *json, bool ends,
                      struct buf *out) {
    struct translator *t = attempt->pipeline.translator;
    t->reply = &attempt->reply;
    if (json)
        translate_event(t, json, out);
    if (ends)
        translate_end(t, !attempt->reply.all_finished, out);
}

/* Unless something has to read the client's events, they are written where they must go. */
static enum passage pass_translated(struct attempt *attempt, const struct jnode *json, bool ends) {
    struct pipeline *p = &attempt->pipeline;
    struct worker *worker = attempt->call->worker;
    bool is_read = p->assembly || p->copy || p->resume;
    struct buf *out = is_read ? &worker->translated : attempt_sink(attempt);
    p->translator->wants_usage = is_read || p->options.wants_usage;
    if (is_read)
        buf_clear(out);
    size_t start = out->len;
    translate(attempt, json, ends, out);
    if (out->failed)
        return PASSAGE_FULL;
    if (pipeline_breach(p).at)
        return PASSAGE_REJECTED;
    if (is_read) /* an event that says nothing yet, such as a call that is held, still counts */
        return out->len || p->is_resuming
                   ? pass_each(attempt, buf_span(out), &worker->translated_doc, pass_on)
                   : PASSAGE_SENT;
    if (ends && out->len > start) {
        p->ending_at = out->len - strlen("\n\n");
        while (p->ending_at > start && !span_ends((struct span){out->data, p->ending_at}, "\n\n"))
            p->ending_at--;
    }
    return PASSAGE_SENT;
}

enum passage pipeline_pass(struct attempt *attempt, const struct sse_event *event,
                           const struct jnode *json) {
    bool is_comment = !event->data.at && !event->name.at;
    return !attempt->pipeline.translator || is_comment
               ? pass_on(attempt, event, json)
               : pass_translated(attempt, json, attempt->reply.has_ended);
}

bool pipeline_pass_text(struct attempt *attempt, struct span events) {
    struct jdoc *doc = &attempt->call->worker->reply_doc;
    return (attempt->pipeline.translator
                ? pass_translated(attempt, NULL, true)
                : pass_each(attempt, events, doc, pass_on)) < PASSAGE_DIFFERS;
}

struct span pipeline_whole(struct attempt *attempt) {
    struct pipeline *p = &attempt->pipeline;
    struct worker *worker = attempt->call->worker;
    struct buf *whole = &worker->translated;
    if (!p->assembly && !p->translator)
        return buf_span(&attempt->held);
    buf_clear(whole);
    if (p->assembly) {
        whole->failed |= !assembly_write(p->assembly, &worker->reply_doc, whole);
    } else {
        bool counts = attempt->call->counting && attempt->target.candidate;
        p->translator->reply = &attempt->reply;
        (counts ? translate_count : translate_whole)(
            p->translator, jdoc_scan(&worker->reply_doc, buf_span(&attempt->held)), whole);
    }
    return whole->failed ? SPAN_NONE : buf_span(whole);
}

struct span pipeline_dropped_hints(const struct pipeline *p) {
    return p->translator ? p->translator->dropped : SPAN_NONE;
}

struct span pipeline_breach(const struct pipeline *p) {
    return p->translator ? p->translator->contract.breach : SPAN_NONE;
}

bool pipeline_can_resume(const struct pipeline *p) {
    return p->resume && resume_is_possible(p->resume);
}

void pipeline_resume(struct attempt *next, struct attempt *broken) {
    resume_free(next->pipeline.resume);
    next->pipeline.resume = broken->pipeline.resume;
    broken->pipeline.resume = NULL;
    resume_restart(next->pipeline.resume);
    next->pipeline.is_resuming = next->committed = true;
    next->pipeline.first_wait =
        broken->pipeline.is_resuming ? broken->pipeline.first_wait : attempt_wait(broken);
    next->quiet_since = next->started_at;
    next->meter = broken->meter; /* it times what the client sees, which is one stream */
    broken->meter = (struct meter){0};
}

bool pipeline_is_catching_up(const struct pipeline *p) {
    return p->is_resuming && !resume_has_caught_up(p->resume);
}

int64_t pipeline_sequence(const struct attempt *attempt) {
    const struct pipeline *p = &attempt->pipeline;
    if (p->is_resuming)
        return resume_sequence(p->resume);
    return p->translator ? p->translator->sequence - 1 : attempt->reply.sequence;
}
