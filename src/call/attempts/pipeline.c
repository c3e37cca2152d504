#include "call/attempts/pipeline.h"

#include "call/attempts/attempt.h"
#include "core/api/answer/assemble.h"
#include "core/api/answer/resume.h"
#include "core/api/answer/translate.h"
#include "services/runtime/worker.h"

bool pipeline_init(struct attempt *attempt, const struct pipeline_options *options) {
    struct pipeline *p = &attempt->pipeline;
    size_t limit = (size_t)options->limits->reply;
    p->options = *options;
    if (!attempt->streams)
        return true;
    if (attempt->api != options->api && !(p->translator = translator_new(options->unix_s)))
        return false;
    if (options->holds || !options->stream)
        return (p->assembly = assembly_new(options->api, limit)) != NULL;
    if (options->keeps_copy)
        p->copy = assembly_new(options->api, MIN(limit, (size_t)options->limits->cache));
    return !options->may_resume ||
           (p->resume = resume_new(options->api, (size_t)options->limits->event));
}

void pipeline_free(struct pipeline *p) {
    translator_free(p->translator);
    assembly_free(p->assembly);
    assembly_free(p->copy);
    resume_free(p->resume);
}

/* The chunk that pacer asked for, and the client did not. */
static bool is_unwanted_usage(const struct attempt *attempt, const struct jnode *json) {
    const struct pipeline_options *o = &attempt->pipeline.options;
    return (o->api == API_CHAT || o->api == API_COMPLETIONS) && !o->wants_usage &&
           !jnode_first(jnode_get(json, "choices")) && jnode_is_set(jnode_get(json, "usage"));
}

/* An event in the client's codec. */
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
    if (is_unwanted_usage(attempt, json))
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

enum passage pipeline_pass(struct attempt *attempt, const struct sse_event *event,
                           const struct jnode *json) {
    struct worker *worker = attempt->pipeline.options.worker;
    if (!attempt->pipeline.translator || !json)
        return pass_on(attempt, event, json);
    buf_clear(&worker->translated);
    translate_event(attempt->pipeline.translator, json, &worker->translated);
    return worker->translated.failed ? PASSAGE_FULL
                                     : pass_each(attempt, buf_span(&worker->translated),
                                                 &worker->translated_doc, pass_on);
}

bool pipeline_pass_text(struct attempt *attempt, struct span events) {
    return pass_each(attempt, events, &attempt->pipeline.options.worker->reply_doc, pipeline_pass) <
           PASSAGE_DIFFERS;
}

struct span pipeline_whole(struct attempt *attempt) {
    struct worker *worker = attempt->pipeline.options.worker;
    struct buf *whole = &worker->translated;
    if (!attempt->pipeline.assembly && attempt->api == attempt->pipeline.options.api)
        return buf_span(&attempt->held);
    buf_clear(whole);
    if (attempt->pipeline.assembly)
        whole->failed |= !assembly_write(attempt->pipeline.assembly, &worker->reply_doc, whole);
    else
        translate_whole(jdoc_scan(&worker->reply_doc, buf_span(&attempt->held)),
                        attempt->pipeline.options.unix_s, whole);
    return whole->failed ? SPAN_NONE : buf_span(whole);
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
    return p->is_resuming ? resume_sequence(p->resume) : attempt->reply.sequence;
}
