/* Rewrites an engine's events: without the counts that pacer asked for, and after a continuation as
 * the rest of the first request's stream. */
#include <inttypes.h>

#include "core/api/answer/writing.h"
#include "core/api/chat/partial.h"
#include "lib/base/text.h"

static void take_count(int64_t *count, const struct jnode *object, const char *name) {
    int64_t told = usage_token_count(jnode_get(object, name));
    *count = told != NONE ? told : *count;
}

static void read_counts(struct partial *p, const struct jnode *event, const struct jnode *choice) {
    struct request_work *work = &p->work;
    const struct jnode *usage = jnode_get(event, "usage"), *timings = jnode_get(event, "timings");
    int64_t computed = usage_token_count(jnode_get(timings, "prompt_n"));
    size_t listed = jnode_length(jnode_get(jnode_get(choice, "logprobs"), "content"));
    if (listed)
        work->output = MAX(work->output, 0) + (int64_t)listed;
    take_count(&work->cached, timings, "cache_n");
    take_count(&work->output, timings, "predicted_n");
    if (computed != NONE && work->cached != NONE)
        work->input = work->cached + computed;
    take_count(&work->input, usage, "prompt_tokens");
    take_count(&work->output, usage, "completion_tokens");
    take_count(&work->cached, jnode_get(usage, "prompt_tokens_details"), "cached_tokens");
    if (p->input == NONE && work->input != NONE)
        p->input = MAX(work->input - p->carried, 0);
}

/* Takes off the front of escaped text as much as it has in common with `plain`, in whole
 * characters. Returns how many bytes of `plain` that is. */
static size_t take_common(struct span *escaped, struct span plain) {
    struct buf character = buf_with_limit(8);
    size_t taken = 0;
    for (struct span rest = *escaped; rest.len; *escaped = rest) {
        buf_clear(&character);
        text_add_code_point(&character, jnode_take_character(&rest));
        if (!span_equal(span_head(span_after(plain, taken), character.len), buf_span(&character)))
            break;
        taken += character.len;
    }
    buf_free(&character);
    return taken;
}

/* Leaves out what the client has had: an echo of the text, and the white space that was trimmed. */
static struct span skip_repeats(struct join *join, struct span text) {
    struct span before = buf_span(&join->before), rest = text;
    if (join->may_echo && take_common(&rest, span_head(before, join->sent)) == join->sent)
        text = rest;
    join->may_echo = false;
    join->sent += take_common(&text, span_after(before, join->sent));
    if (join->sent == before.len || !text.len)
        return text;
    /* The model has chosen otherwise this time, and the white space that was sent must do. */
    join->sent = before.len;
    while (span_starts(text, " "))
        text = span_after(text, 1);
    return text;
}

enum spanning { SPANNING_NONE, SPANNING_MAYBE, SPANNING_STOP };

/* The engine looks for stop sequences in its new text only, so it misses one across the join. */
static enum spanning find_spanning_stop(const struct join *join) {
    struct span before = buf_span(&join->before), stops = buf_span(&join->stops);
    enum spanning found = SPANNING_NONE;
    while (stops.len) {
        size_t len;
        memcpy(&len, stops.at, sizeof len);
        struct span stop = span_head(span_after(stops, sizeof len), len);
        stops = span_after(stops, sizeof len + len);
        for (size_t sent = 1; sent < MIN(len, before.len + 1); sent++) {
            struct span held = buf_span(&join->held);
            if (!span_equal(span_after(before, before.len - sent), span_head(stop, sent)))
                continue;
            if (take_common(&held, span_after(stop, sent)) == len - sent)
                return SPANNING_STOP;
            found = held.len ? found : SPANNING_MAYBE;
        }
    }
    return found;
}

/* Makes `*text` what the client is to get now. */
static enum spanning pass_join(struct join *join, struct span *text, bool finishes) {
    if (text->len)
        buf_add(&join->held, skip_repeats(join, *text));
    enum spanning found = find_spanning_stop(join);
    bool is_over = found == SPANNING_STOP || finishes || (!found && join->held.len);
    *text = is_over && found != SPANNING_STOP ? buf_span(&join->held) : SPAN("");
    if (is_over)
        buf_free(&join->before);
    return found;
}

static void set_count(struct jedit *edit, const struct jnode *object, const char *name,
                      int64_t count) {
    if (jnode_get(object, name))
        buf_add_int(jedit_set(edit, object, name), count);
}

static void fit_usage(const struct partial *p, const struct jnode *usage, struct jedit *edit) {
    int64_t output = p->carried + request_work_output(&p->work);
    if (p->input == NONE)
        return;
    set_count(edit, usage, "prompt_tokens", p->input);
    set_count(edit, usage, "completion_tokens", output);
    set_count(edit, usage, "total_tokens", p->input + output);
    if (p->work.cached > p->input)
        set_count(edit, jnode_get(usage, "prompt_tokens_details"), "cached_tokens", p->input);
}

static void fit_names(const struct jnode *event, const struct jnode *choice,
                      const struct reply *reply, struct jedit *edit) {
    static const char *const role[] = {"role"};
    if (reply->id.at)
        buf_printf(jedit_set(edit, event, "id"), "\"%.*s\"", SPAN_ARG(reply->id));
    if (reply->created.at)
        buf_add(jedit_set(edit, event, "created"), reply->created);
    jedit_remove(edit, jnode_get(choice, "delta"), role,
                 1); /* Python's helper would join the two */
}

static void set_text(const struct jnode *choice, const struct jnode *old, struct span text,
                     struct jedit *edit) {
    const struct jnode *delta = jnode_get(choice, "delta");
    if (!old && !text.len)
        return;
    struct buf *out = jnode_has_type(delta, J_OBJECT) ? jedit_set(edit, delta, "content")
                                                      : jedit_set(edit, choice, "text");
    buf_printf(out, "\"%.*s\"", SPAN_ARG(text));
}

static void add_event(struct buf *out, struct jedit *edit) {
    struct span parts[JEDIT_PARTS_MAX];
    size_t count = jedit_finish(edit, parts);
    out->failed |= count == 0;
    buf_add_text(out, "data: ");
    for (size_t i = 0; i < count; i++)
        add_on_one_line(out, parts[i]);
    buf_add_text(out, "\n\n");
}

/* What the engine would have sent after a finish reason. */
static void add_ending(struct partial *p, const struct jnode *event, const struct reply *reply,
                       int64_t input_estimate) {
    int64_t input = p->input != NONE ? p->input : input_estimate;
    int64_t output = p->carried + request_work_output(&p->work);
    struct jedit edit;
    p->is_estimated |= p->input == NONE;
    jedit_init(&edit, jnode_raw(event), p->events.limit);
    fit_names(event, NULL, reply, &edit);
    buf_add_text(jedit_set(&edit, event, "choices"), "[]");
    buf_printf(jedit_set(&edit, event, "usage"),
               "{\"prompt_tokens\":%" PRId64 ",\"completion_tokens\":%" PRId64
               ",\"total_tokens\":%" PRId64 "}",
               input, output, input + output);
    add_event(&p->events, &edit);
    jedit_free(&edit);
    buf_add(&p->events, reply_missing_end(reply));
}

/* An engine that ignores the request for counts may still put its usage beside the finish. */
static const char *added_member(const struct partial *p, bool finishes, bool has_had_counts) {
    if (p->counts == COUNTS_IN_USAGE)
        return !finishes || has_had_counts ? "usage" : NULL;
    if (p->counts == COUNTS_IN_LOGPROBS)
        return "logprobs";
    return p->counts == COUNTS_IN_TIMINGS && !finishes ? "timings" : NULL;
}

bool partial_rewrite(struct partial *p, const struct jnode *event, const struct reply *reply,
                     int64_t input_estimate) {
    const struct jnode *choice = jnode_first(jnode_get(event, "choices"));
    bool has_more = false, finishes = !is_empty(jnode_get(choice, "finish_reason"));
    const struct jnode *string = partial_text_of(choice, &has_more);
    const char *added = choice ? added_member(p, finishes, p->work.output != NONE) : NULL;
    struct span text = jnode_inner(string);
    bool joins = p->join.before.len && jnode_has_type(choice, J_OBJECT);
    if (joins && has_more)
        return false;
    read_counts(p, event, choice);
    p->work.texts += text.len > 0;
    buf_clear(&p->events);
    bool stops = joins && pass_join(&p->join, &text, finishes) == SPANNING_STOP;
    if (joins && !text.len && !finishes && !stops)
        return !p->join.held.failed;

    struct jedit edit;
    jedit_init(&edit, jnode_raw(event), p->events.limit);
    if (added)
        jedit_remove(&edit, p->counts == COUNTS_IN_LOGPROBS ? choice : event, &added, 1);
    if (p->continues)
        fit_names(event, choice, reply, &edit);
    if (p->continues && !(added && p->counts == COUNTS_IN_USAGE))
        fit_usage(p, jnode_get(event, "usage"), &edit);
    if (joins)
        set_text(choice, string, text, &edit);
    if (stops)
        buf_add_text(jedit_set(&edit, choice, "finish_reason"), "\"stop\"");
    add_event(&p->events, &edit);
    jedit_free(&edit);
    if (stops)
        add_ending(p, event, reply, input_estimate);
    return !p->events.failed && !p->join.held.failed;
}
