#include "call/attempts/pipeline.h"

#include <stdlib.h>

#include "call/attempts/attempt.h"
#include "core/api/answer/assemble.h"
#include "core/api/codec.h"
#include "core/api/translator.h"
#include "services/runtime/worker.h"

bool pipeline_init(struct attempt *attempt, const struct pipeline_options *options) {
    struct pipeline *p = &attempt->pipeline;
    size_t limit = (size_t)options->limits->reply;
    p->options = *options;
    if (!attempt->streams)
        return true;
    if (attempt->api != options->api) {
        if (!(p->translator = malloc(sizeof *p->translator)))
            return false;
        *p->translator = translator_of(attempt->api, options->api, options->unix_s);
    }
    p->is_unwanted = options->wants_usage ? NULL : codecs[options->api]->is_optional_usage;
    if (options->holds || !options->stream)
        return (p->assembly = assembly_new(options->api, limit)) != NULL;
    if (options->keeps_copy)
        p->copy = assembly_new(options->api, MIN(limit, (size_t)options->limits->cache));
    return !options->may_resume ||
           (p->resume = resume_new(options->api, (size_t)options->limits->event));
}

void pipeline_free(struct pipeline *p) {
    free(p->translator);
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
    const struct pipeline_options *o = &attempt->pipeline.options;
    struct buf *whole = &o->worker->translated;
    if (!attempt->pipeline.assembly && attempt->api == o->api)
        return buf_span(&attempt->held);
    buf_clear(whole);
    if (attempt->pipeline.assembly)
        whole->failed |= !assembly_write(attempt->pipeline.assembly, &o->worker->reply_doc, whole);
    else
        translate_whole(translator_of(attempt->api, o->api, o->unix_s),
                        jdoc_scan(&o->worker->reply_doc, buf_span(&attempt->held)), whole);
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
