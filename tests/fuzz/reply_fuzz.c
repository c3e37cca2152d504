/* Whatever an upstream sends, all that pacer writes from it is valid JSON. */
#include "core/api/accept.h"
#include "core/api/answer/assemble.h"
#include "core/api/answer/resume.h"
#include "core/api/codec.h"
#include "core/api/provider_error.h"
#include "core/api/reply.h"
#include "translating.h"

static struct jdoc doc = {.max_depth = 64, .skip_array_numbers = true};

static void read_error(const struct jnode *json) {
    struct provider_error error = provider_error_read(json, 200, (struct quotable){0});
    CHECK(!span_contains(provider_error_label(&error), "\n"));
}

static void read_whole(enum api api, struct span body, struct arena *arena, struct buf *out) {
    struct reply reply;
    reply_init(&reply, api, 1, 0, arena);
    struct reply_step step = reply_read_whole(&reply, body, &doc);
    read_error(step.json);
    if (step.verdict == REPLY_ENDS) {
        CHECK(reply_usage(&reply, 10).input >= 0);
        answer_add_text(api, step.json, out);
        buf_clear(out);
        if (codecs[api]->generates && !reply.has_tool_call)
            codecs[api]->to_stream(step.json, true, out);
        expect_json_events(out);
    }
    reply_free(&reply);
}

/* The stream is taken to break, and to start again, after `break_at` events. */
static void read_stream(enum api api, struct span input, unsigned break_at, struct arena *arena,
                        struct buf *out) {
    struct reply reply;
    reply_init(&reply, api, 1, OUTPUT_MAX, arena);
    struct sse_reader reader = sse_reader_with_limit(OUTPUT_MAX);
    struct assembly *assembly = assembly_new(api, OUTPUT_MAX);
    struct resume *resume = resume_new(api, OUTPUT_MAX);
    struct reply_step step = {0};
    struct sse_event event;
    bool is_resuming = false;
    for (unsigned count = 0;
         step.verdict == REPLY_GOES_ON && sse_next(&reader, &input, &event) == SSE_EVENT; count++) {
        step = reply_read_event(&reply, &event, &doc);
        if (step.verdict == REPLY_ERROR)
            read_error(step.json);
        if (step.verdict > REPLY_ENDS)
            break;
        assembly_add(assembly, step.json);
        if (count == break_at && (is_resuming = resume_is_possible(resume)))
            resume_restart(resume);
        if (!is_resuming)
            resume_note(resume, step.json);
        else if (resume_filter(resume, &event, step.json, out) == RESUME_MISMATCH)
            break;
        expect_json_events(out);
    }
    buf_clear(out);
    struct usage usage = reply_usage(&reply, 10);
    if (step.verdict == REPLY_GOES_ON && reply_can_truncate(&reply))
        reply_write_truncation(&reply, &usage, &doc, out);
    expect_json_events(out);
    if (step.verdict == REPLY_ENDS && assembly_write(assembly, &doc, out))
        expect_json(out);
    resume_free(resume);
    assembly_free(assembly);
    sse_reader_free(&reader);
    reply_free(&reply);
}

static void fuzz(struct span input) {
    enum api api = take_byte(&input) % API_COUNT;
    unsigned break_at = take_byte(&input);
    struct arena arena = arena_with_limit(OUTPUT_MAX);
    struct buf out = buf_with_limit(OUTPUT_MAX);
    if (!codecs[api]->generates || span_starts(input, "{"))
        read_whole(api, input, &arena, &out);
    else
        read_stream(api, input, break_at, &arena, &out);
    buf_free(&out);
    arena_free(&arena);
}
